// A linear layer for many tokens, bound by arithmetic.
#pragma once

#include "kernels/cpu/simd/code_rows.h"
#include "kernels/cpu/simd/linear.h"

namespace sluice::SLUICE_SIMD {

inline void PackPanel(const float* from, size_t stride, int rows, int cols, float* panel) {
  // In strips, so that the part of the panel being written stays in L1.
  constexpr int kStrip = 64;
  for (int col = 0; col < cols; col += kStrip) {
    const int width = std::min(kStrip, cols - col);
    float* strip = panel + col * kPanelWidth;
    if (rows < kPanelWidth) std::memset(strip, 0, sizeof(float) * width * kPanelWidth);
    TransposeMatrix(from + col, stride, rows, width, strip, kPanelWidth);
  }
}

inline void PackColumns(WeightFormat /*format*/, const float* from, size_t stride, int rows,
                        int first_col, int cols, float* panel) {
  PackPanel(from + first_col, stride, rows, cols, panel + first_col * kPanelWidth);
}

// Columns taken at a time: a tile's weights then stay in L1, and a block's panels in L2.
constexpr int kDepth = 384;
static_assert(kDepth % kGroupCols == 0);

// Writes `size` columns of a row from `col`, in the order of the arranged input.
template <class Format>
void WidenRow(const Record& record, int row, int col, int size, float* __restrict to) {
  if constexpr (Quantised<Format>) {
    const Format weights(record, row);
    const float row_scale = weights.row_scale();
    ForEachGroup(size, [&](size_t i, int lanes) SLUICE_INLINE {
      const Floats scales = weights.Scales(col + i, lanes) * row_scale;
#pragma GCC unroll 8
      for (int j = 0; j < kGroupVectors; ++j) {
        Store(to + i + j * lanes, weights.Unpack(col + i, j, lanes) * scales, lanes);
      }
    });
  } else {
    const auto* weights = reinterpret_cast<const Format::Element*>(record.elements);
    DecodeRow<Format>(weights + row * record.cols + col, size, to);
  }
}

// The weights that a later tile will widen.
struct NextTile {
  const uint8_t* start;
  size_t row_bytes;
  int line_cols;
};

// Adds decoded[kTileRows][kDepth] times a panel to `sums`, and meanwhile prefetches `next`, if any.
template <int kVectors>
void AddTile(const float* decoded, const float* panel, int depth, bool first, float* sums,
             const NextTile* next) {
  OuterTile<kVectors> tile;
  if (!first) tile.Read(sums);
  if (next == nullptr) {
    tile.template Add<kDepth, 1>(decoded, panel, depth);
  } else {
    for (int k = 0, offset = 0; k < depth; k += next->line_cols, offset += kCacheLine) {
      for (int r = 0; r < kTileRows; ++r) Prefetch(next->start, r * next->row_bytes + offset);
      tile.template Add<kDepth, 1>(decoded + k, panel + k * kPanelWidth,
                                   std::min(next->line_cols, depth - k));
    }
  }
  tile.Write(sums);
}

// Tokens lie along the lanes, so the weights need no other layout than the checkpoint's: a tile of
// them is widened once, and then broadcast against every panel.
inline void SumPanels(const Weight& weight, const LinearBlock& block, int offset, float* sums) {
  RowWidener widen_row = WidenerOf(weight.format);
  WithFormat(weight.format, [&]<class Format>(Format) {
    if constexpr (!std::is_same_v<Format, Widened>) widen_row = WidenRow<Format>;
  });
  FloatBuffer<kTileRows * kDepth> decoded;
  const Record record(weight);
  const size_t cols = weight.cols;
  const int first_row = offset + block.first_row;
  const size_t row_bytes = RowBytes(weight);
  const int line_cols = static_cast<int>(kCacheLine * cols / row_bytes);
  const auto tile_at = [&](int row, int col) {
    return NextTile{record.elements + (first_row + row) * row_bytes + col / line_cols * kCacheLine,
                    row_bytes, line_cols};
  };
  for (int col = 0; col < weight.cols; col += kDepth) {
    const int depth = std::min(kDepth, weight.cols - col);
    for (int row = 0; row < block.rows; row += kTileRows) {
      for (int r = 0; r < kTileRows; ++r) {
        widen_row(record, first_row + std::min(row + r, block.rows - 1), col, depth,
                  decoded.data() + r * kDepth);
      }
      const NextTile next = row + kTileRows < block.rows ? tile_at(row + kTileRows, col)
                            : col + depth < weight.cols  ? tile_at(0, col + depth)
                                                         : tile_at(block.rows, 0);
      for (int token = 0; token < block.tokens; token += kPanelWidth) {
        const float* panel = block.input + (block.first_token + token) * cols + col * kPanelWidth;
        float* tile_sums = sums + token * kSumsStride + row * kPanelWidth;
        WithConstant<kPanelVectors>((block.tokens - token + kLanes - 1) / kLanes,
                                    [&](auto vectors) {
                                      AddTile<vectors>(decoded.data(), panel, depth, col == 0,
                                                       tile_sums, token == 0 ? &next : nullptr);
                                    });
      }
    }
  }
}

inline void MultiplyPanels(const LinearOp& op, const LinearBlock& block) {
  MultiplyPanelsBy(SumPanels, op, block);
}

}  // namespace sluice::SLUICE_SIMD
