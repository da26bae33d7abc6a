// Filling a TileLayout's tile, and finding a part in it.
#pragma once

#include "kernels/cuda/linear/part.cuh"
#include "kernels/cuda/linear/tile_layout.h"

namespace sluice::cuda {

// A row of a weight at one step, and its place among a tile's rows.
struct TileRow {
  __device__ unsigned StartIn(const TileLayout::Plane& plane, int shift = 0) const {
    return row * plane.row_bytes + (step >> shift) * plane.step_bytes;
  }

  unsigned row;
  unsigned step;
  unsigned place;
};

// With a quad of lanes, starts the copies of one row.
__device__ inline void CopyTileRow(const TileLayout& layout, const std::byte* record, TileRow row,
                                   uint32_t tile) {
  const unsigned piece = threadIdx.x % 4;
  const std::byte* from =
      record + (layout.elements.offset + 16 * piece) + row.StartIn(layout.elements);
  const uint32_t to = tile + 64 * row.place + 16 * piece;
#pragma unroll
  for (int slot = 0; slot < 4; ++slot)
    CopyStreamingIf(64 * slot + 16 * piece < layout.elements.step_bytes,
                    to + slot * TileLayout::kSlotBytes, from + 64 * slot);
  const auto copy = [&](const TileLayout::Plane& plane, int shift) {
    CopyStreamingIf(piece < plane.pieces,
                    tile + plane.place + 16 * (row.place * plane.pieces + piece),
                    record + ((plane.offset + 16 * piece + row.StartIn(plane, shift)) & ~15U));
  };
  copy(layout.high, 0);
  copy(layout.scales, layout.block_shift);
}

// `part` counts from the step's first.
template <class Weights, int kStepCols>
__device__ PartPlace PlaceInTile(const TileLayout& layout, const std::byte* tile, TileRow row,
                                 unsigned part) {
  constexpr int kBlockCols = Weights::Info().block_cols;
  constexpr int kScaleBytes = Weights::Info().block_scale_bytes;
  constexpr int kHighBits = Weights::Info().high_bits;
  constexpr bool kIsRagged = kBlockCols == kPartCols;
  constexpr bool kHighIsEven = !kIsRagged && kStepCols * kHighBits / 64 % 16 == 0;
  constexpr bool kScalesAreEven = kBlockCols < kPartCols || kScaleBytes % 16 == 0;
  constexpr int kPartBytes = 4 * Weights::Info().element_bits;
  const unsigned in_row = row.step * (kStepCols / kPartCols) + part;
  const unsigned byte = part * kPartBytes;
  const auto pieces_of = [&](const TileLayout::Plane& plane) {
    return tile + plane.place + 16 * row.place * plane.pieces;
  };
  return {
      .elements = tile + byte / 64 * TileLayout::kSlotBytes + 64 * row.place + byte % 64,
      .high = pieces_of(layout.high),
      .high_bit = (kHighIsEven ? 0 : row.StartIn(layout.high) % 16 * 8) + 4 * kHighBits * part,
      .scales = pieces_of(layout.scales),
      .scale_byte = (kScalesAreEven ? 0 : row.StartIn(layout.scales, kBlockCols > kStepCols) % 16) +
                    (kBlockCols <= kPartCols ? part * (kPartCols / kBlockCols * kScaleBytes) : 0),
      .in_block = kStepCols == kBlockCols ? part : in_row % 8,
      .book = layout.book,
      .zero = layout.elements.place,
      .exists = !kIsRagged || in_row * kPartCols < layout.cols};
}

// The same in the record itself.
template <class Weights>
__device__ PartPlace PlaceInRecord(const TileLayout& layout, const std::byte* record, size_t row,
                                   unsigned part) {
  constexpr int kPartsInBlock = Weights::Info().block_cols / kPartCols;
  constexpr int kPartBytes = 4 * Weights::Info().element_bits;
  constexpr int kScaleBytes = Weights::Info().block_scale_bytes;
  constexpr int kHighBits = Weights::Info().high_bits;
  const size_t scales = layout.scales.offset + row * layout.scales.row_bytes;
  return {.elements = record + row * layout.elements.row_bytes + part * kPartBytes,
          .high = record + layout.high.offset + row * layout.high.row_bytes,
          .high_bit = 4 * kHighBits * part,
          .scales = record + scales / 4 * 4,
          .scale_byte = static_cast<unsigned>(scales % 4) + part / kPartsInBlock * kScaleBytes,
          .in_block = part % kPartsInBlock,
          .book = layout.book,
          .zero = layout.elements.place};
}

}  // namespace sluice::cuda
