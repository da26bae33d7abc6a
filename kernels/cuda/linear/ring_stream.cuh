// The product of up to eight tokens with weights that pass through shared memory, so that one
// kernel can take any mix of formats, and fetch the next weights while it waits for their inputs.
// It is bound by reading and unpacking them.
//
// A block's work is a series of sweeps. A sweep has some tiles of 16 rows, each so many units of
// 256 columns long. The warps share these units, laid end to end, in equal runs. Each has a ring of
// stages of its own, which it keeps full from one sweep into the next.
#pragma once

#include <algorithm>
#include <optional>

#include "kernels/cuda/linear/staged_inputs.cuh"
#include "kernels/cuda/linear/tile_layout.cuh"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/tune.h"

namespace sluice::cuda {

constexpr int kUnitCols = 256;
constexpr int kRingTokens = 8;

__host__ __device__ constexpr int RingStepCols(int element_bits) {
  return element_bits < 8 ? kUnitCols : kUnitCols / 2;
}

inline TileLayout RingLayout(const Queue& queue, const Weight& weight, size_t offset = 0) {
  return {queue, weight, offset, RingStepCols(InfoOf(weight.format).element_bits)};
}

// A block's shared memory has the rings, the warps' partial sums, a unit of zeros, and then the
// kernel's own.
struct RingShape {
  static constexpr int kMostDepth = 4;

  // For the largest of the layouts, and so many sums for each row and token.
  static std::optional<RingShape> Fit(const Queue& queue, std::span<const TileLayout> layouts,
                                      int tokens, int sums, size_t own_bytes,
                                      int warps = kStreamWarps, int depth = 3) {
    RingShape shape{.stage_bytes = std::ranges::max(layouts, {}, &TileLayout::bytes).bytes,
                    .token_pairs = CeilDiv(std::min(tokens, kRingTokens), 2)};
    for (shape.warps = Tune("SL_WARPS", warps); shape.warps >= 8; shape.warps -= 4) {
      for (shape.depth = Tune("SL_DEPTH", depth); shape.depth >= 2; --shape.depth) {
        shape.partials = shape.warps * shape.depth * shape.stage_bytes;
        shape.own = shape.partials + shape.warps * 8 * shape.token_pairs * sums * sizeof(float4) +
                    kUnitCols * sizeof(Bf16);
        if (shape.own + own_bytes <= queue.max_shared_bytes) return shape;
      }
    }
    return std::nullopt;
  }

  int warps;
  int depth;
  int stage_bytes;
  int token_pairs;
  int partials;  // These two are offsets.
  int own;
};

struct Sweep {
  int first_tile;
  int tiles;
  int length;  // Of a tile, in units.
  int kind;    // For the kernel's use.
};

// What is left of a warp's run.
struct WarpRun {
  WarpRun() = default;
  __device__ WarpRun(const Sweep& sweep, int warp, int warps)
      : size((sweep.tiles * sweep.length + warps - 1) / Divisor(warps)),
        left(min(size, sweep.tiles * sweep.length - warp * size)),
        tile(warp * size / Divisor(sweep.length)),
        unit(warp * size - tile * sweep.length) {
    tile += sweep.first_tile;
  }

  // Returns whether that ends the tile.
  __device__ bool Skip(const Sweep& sweep, int units) {
    left -= units;
    unit += units;
    if (unit < sweep.length) return false;
    unit = 0;
    ++tile;
    return true;
  }

  int size;
  int left;
  int tile;
  int unit;
};

// Consecutive units of one matrix.
struct RingStretch {
  const std::byte* record;
  int layout;
  int upper;  // The rows of the first lane. The next seven quads have the rows after them.
  int lower;
  int first_unit;
  int units;
  int item;  // For the kernel's use.
};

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

  // Into L2, from where the first lane is.
  __device__ void Prefetch(uint32_t bytes) const {
    PrefetchRange(record_ + elements_.from[0], bytes);
  }
  __device__ uint32_t offset() const { return elements_.from[0]; }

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

// `Work` has:
//   kSums, how many results of Mma a tile has, and kSlots, the most of any layout;
//   kTwoTokens, whether there are no more;
//   layout(number), and WithWeights(format, function), which calls it with the format's struct;
//   Advance(sweep), which makes it the next, or returns false;
//   StretchAt(sweep, run), the start of what is left of a run;
//   InputsOf(sweep, stretch, column), the row of StagedInputs for that column of the product;
//   Add(sweep, stretch, the stretch's sums, the tile's), and Finish(sweep, tile, the tile's sums).
template <class Work>
class RingStream {
 public:
  // Starts the first copies.
  __device__ RingStream(const Work& work, const RingShape& shape, std::byte* shared,
                        const Sweep& first)
      : work_(work),
        shape_(shape),
        shared_(shared),
        sweep_(first),
        ahead_(first, warp_, shape.warps) {
#pragma unroll 1
    for (int i = 0; i < shape.depth; ++i) Fetch();
    if (Work::kTwoTokens) zeros()[Lane()] = {};
  }

  // Waits for the oldest stage, and whatever was copied before it.
  __device__ void AwaitStage() const {
    static_assert(RingShape::kMostDepth == 4);
    if (shape_.depth == 2) AwaitCopies<1>();
    if (shape_.depth == 3) AwaitCopies<2>();
    AwaitCopies<3>();
  }

  // The sweep's inputs must be there. When it returns, no warp reads them any more.
  __device__ void Run(const Sweep& sweep) {
    WarpRun run(sweep, warp_, shape_.warps);
    float4 sums[Work::kSums] = {};
    // A tile that warps share is finished by the first, to which the others hand their sums.
    bool began_tile = run.unit == 0;
#pragma unroll 1
    while (run.left > 0) {
      const RingStretch stretch = work_.StretchAt(sweep, run);
      work_.Add(sweep, stretch,
                Multiply(stretch,
                         work_.InputsOf(sweep, stretch, Lane() / 4 % (Work::kTwoTokens ? 2 : 8))),
                sums);
      const bool ends_tile = run.Skip(sweep, stretch.units);
      if (!began_tile) ForEachPartial(warp_, [&](int i, float4& partial) { partial = sums[i]; });
      if (!ends_tile) continue;
      if (began_tile) work_.Finish(sweep, run.tile - 1, sums);
      began_tile = true;
#pragma unroll
      for (int i = 0; i < Work::kSums; ++i) sums[i] = {};
    }
    __syncthreads();
    if (!began_tile || run.unit == 0) return;
#pragma unroll 4
    for (int warp = warp_ + 1, unit = run.unit; unit < sweep.length; ++warp, unit += run.size)
      ForEachPartial(warp, [&](int i, float4 partial) { sums[i] = sums[i] + partial; });
    work_.Finish(sweep, run.tile, sums);
  }

  // Brings some of the elements after those in the ring into L2, to keep the memory busy in a
  // pause. They end before that offset in the record.
  __device__ void Prefetch(uint32_t bytes, uint32_t end) const {
    if (steps_left_ >= 0 && Lane() == 0 && copies_.offset() < end)
      copies_.Prefetch(min(bytes, end - copies_.offset()));
  }

 private:
  __device__ void ForEachPartial(int warp, auto body) const {
    if (Lane() % 4 >= shape_.token_pairs) return;
    float4* first = &As<float4>(shared_ + shape_.partials) +
                    ((8 * warp + Lane() / 4) * shape_.token_pairs + Lane() % 4) * Work::kSums;
#pragma unroll
    for (int i = 0; i < Work::kSums; ++i) body(i, first[i]);
  }

  // The lane's rows, and the first step and the end.
  __device__ int2 Open(const RingStretch& stretch, unsigned (&rows)[2]) const {
    const TileLayout& layout = work_.layout(stretch.layout);
    rows[0] = min(stretch.upper + Lane() / 4, layout.rows - 1);
    rows[1] = min(stretch.lower + Lane() / 4, layout.rows - 1);
    const int shift = layout.step_cols < kUnitCols ? 1 : 0;
    return {stretch.first_unit << shift,
            min((stretch.first_unit + stretch.units) << shift, layout.steps)};
  }

  __device__ void Seek() {
    while (ahead_.left <= 0) {
      if (!work_.Advance(sweep_)) {
        steps_left_ = -1;
        return;
      }
      ahead_ = {sweep_, warp_, shape_.warps};
    }
    const RingStretch stretch = work_.StretchAt(sweep_, ahead_);
    ahead_.Skip(sweep_, stretch.units);
    unsigned rows[2];
    const int2 steps = Open(stretch, rows);
    copies_.PointAt(work_.layout(stretch.layout), stretch.record, rows, steps.x);
    steps_left_ = steps.y - steps.x;
  }

  __device__ uint4* zeros() const { return &As<uint4>(shared_ + shape_.own) - kWarpSize; }
  __device__ std::byte* stage() const {
    return shared_ + (slot_ * shape_.warps + warp_) * shape_.stage_bytes;
  }

  __device__ void Fetch() {
    if (steps_left_ == 0) Seek();
    if (steps_left_ > 0) {
      copies_.CopyNext(SharedAddress(stage()));
      --steps_left_;
    }
    CommitCopies();
    slot_ = slot_ + 1 < shape_.depth ? slot_ + 1 : 0;
  }

  __device__ float4 Multiply(const RingStretch& stretch, const uint4* inputs) {
    const TileLayout& layout = work_.layout(stretch.layout);
    unsigned rows[2];
    const int2 steps = Open(stretch, rows);
    int stride = layout.step_cols / 8;
    inputs += steps.x * stride + Lane() % 4;
    if (Work::kTwoTokens && Lane() / 8 != Lane() % 4) inputs = zeros(), stride = 0;
    float4 sums = {};
#pragma unroll 1
    for (int step = steps.x; step < steps.y; ++step, inputs += stride) {
      AwaitStage();
      __syncwarp();
      Work::WithWeights(layout.format, [&]<class Weights>(Weights) {
        sums = sums + MultiplyTile<Weights, Work::kTwoTokens>(layout, stage(), rows, step, inputs);
      });
      __syncwarp();
      Fetch();
    }
    if (!Work::kTwoTokens) return sums;
    return {WarpSum<4>(sums.x), WarpSum<4>(sums.y), WarpSum<4>(sums.z), WarpSum<4>(sums.w)};
  }

  const Work& work_;
  const RingShape& shape_;
  std::byte* shared_;
  int warp_ = UniformWarp();
  int slot_ = 0;  // The oldest, which is the next to be filled.

  // Where the copies are.
  Sweep sweep_;
  WarpRun ahead_;
  TileCopies<Work::kSlots> copies_;
  int steps_left_ = 0;  // Of the stretch. -1 after the last.
};

}  // namespace sluice::cuda
