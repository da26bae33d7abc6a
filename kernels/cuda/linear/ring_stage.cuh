// One stage of a warp's ring: filling it, and its product. See ring_stream.cuh.
#pragma once

#include "kernels/cuda/linear/tile_layout.cuh"

namespace sluice::cuda {

constexpr int kUnitCols = 256;
constexpr int kRingTokens = 8;

__host__ __device__ constexpr int RingStepCols(int element_bits) {
  return element_bits < 8 ? kUnitCols : kUnitCols / 2;
}

inline TileLayout RingLayout(const Queue& queue, const Weight& weight, size_t offset = 0) {
  return {queue, weight, offset, RingStepCols(InfoOf(weight.format).element_bits)};
}

// Like CopyTileRow, for a warp's tile at one step after another. A row has up to kSlots slots.
template <int kSlots>
class TileCopies {
 public:
  __device__ void PointAt(const TileLayout& layout, const std::byte* record,
                          const unsigned (&rows)[2], unsigned step) {
    record_ = record;
    const auto point = [&](const TileLayout::Plane& plane, Cursor& cursor) {
      cursor.step_bytes = plane.step_bytes;
#pragma unroll
      for (int half = 0; half < 2; ++half)
        cursor.from[half] = plane.offset + 16 * piece_ + TileRow{rows[half], step}.StartIn(plane);
      cursor.to = plane.place + 16 * (Lane() / 4 * plane.pieces + piece_);
      cursor.half_bytes = piece_ < plane.pieces ? 8 * 16 * plane.pieces : 0;
    };
    point(layout.elements, elements_);
    point(layout.high, high_);
    point(layout.scales, scales_);
  }

  __device__ void CopyNext(uint32_t tile) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::byte* from = record_ + elements_.from[half];
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        CopyStreamingIf(slot == 0 || 64 * slot < elements_.step_bytes,
                        tile + 16 * Lane() + (2 * slot + half) * TileLayout::kSlotBytes / 2,
                        from + 64 * slot);
      }
      elements_.from[half] += elements_.step_bytes;
      CopySide(high_, half, tile);
      CopySide(scales_, half, tile);
    }
  }

 private:
  struct Cursor {
    uint32_t from[2];
    uint32_t step_bytes;
    uint32_t to;
    uint32_t half_bytes;  // In the tile. 0 if the lane copies nothing.
  };

  __device__ void CopySide(Cursor& cursor, int half, uint32_t tile) const {
    CopyStreamingIf(cursor.half_bytes != 0, tile + cursor.to + half * cursor.half_bytes,
                    record_ + (cursor.from[half] & ~15U));
    cursor.from[half] += cursor.step_bytes;
  }

  unsigned piece_ = threadIdx.x % 4;
  const std::byte* record_;
  Cursor elements_;
  Cursor high_;
  Cursor scales_;
};

// With two tokens, a product has columns to spare. So each lane of a quad gives its inputs to two
// columns of its own, and zeros to the others. It then gets the sums of its own parts, and scales
// those instead of the weights.
template <class Weights>
__device__ void AddOwnParts(const Part<Weights>& upper, const Part<Weights>& lower,
                            const uint4* inputs, float4& sums) {
  constexpr int kRuns = Part<Weights>::kRuns;
  constexpr uint4 kOnes = {0x3F803F80, 0x3F803F80, 0x3F803F80, 0x3F803F80};
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    float4 products = {};
    float4 of_inputs = {};
#pragma unroll
    for (int piece = run * 4 / kRuns; piece < (run + 1) * 4 / kRuns; ++piece) {
      MmaPiece(products, upper.Unscaled(piece), lower.Unscaled(piece), inputs[4 * piece]);
      if (Part<Weights>::kHasOffset) MmaPiece(of_inputs, kOnes, kOnes, inputs[4 * piece]);
    }
    const auto by_row = [](float of_upper, float of_lower) {
      return float4{of_upper, of_upper, of_lower, of_lower};
    };
    sums = sums + products * by_row(upper.ScaleOf(run), lower.ScaleOf(run));
    if (Part<Weights>::kHasOffset)
      sums = sums + of_inputs * by_row(upper.OffsetOf(run), lower.OffsetOf(run));
  }
}

// The sums of one stage, as Mma has them.
template <class Weights, bool kTwoTokens>
__device__ float4 MultiplyTile(const TileLayout& layout, const std::byte* tile,
                               const unsigned (&rows)[2], unsigned step, const uint4* inputs) {
  constexpr int kStepCols = RingStepCols(Weights::Info().element_bits);
  int own = Lane();
  ComputeNow(own);  // Or what every format makes of it would be held through the loop.
  const unsigned lane = own;
  const auto row_of = [&](int half) { return TileRow{rows[half], step, 8 * half + lane / 4}; };
  float4 sums = {};
#pragma unroll
  for (int chunk = 0; chunk < kStepCols / (4 * kPartCols); ++chunk) {
    const unsigned part = 4 * chunk + lane % 4;
    const Part<Weights> upper(PlaceInTile<Weights, kStepCols>(layout, tile, row_of(0), part));
    const Part<Weights> lower(PlaceInTile<Weights, kStepCols>(layout, tile, row_of(1), part));
    if constexpr (kTwoTokens && requires { upper.ScaleOf(0); }) {
      AddOwnParts(upper, lower, inputs + 16 * chunk, sums);
    } else {
#pragma unroll
      for (int piece = 0; piece < 4; ++piece)
        MmaPiece(sums, upper.Piece(piece), lower.Piece(piece), inputs[16 * chunk + 4 * piece]);
    }
  }
  if constexpr (std::is_same_v<Weights, Nvfp4Weights>) {
    const auto scale_of = [&](int half) {
      return Nvfp4Format::kUnit *
             As<float>(tile + layout.high.place + 16 * row_of(half).place + rows[half] % 4 * 4);
    };
    sums = sums * float4{scale_of(0), scale_of(0), scale_of(1), scale_of(1)};
  }
  return sums;
}

}  // namespace sluice::cuda
