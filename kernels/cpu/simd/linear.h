#pragma once

#include "kernels/cpu/simd/tiles.h"
#include "kernels/cpu/simd_kernels.h"

namespace sluice::SLUICE_SIMD {

// A block's products, as [token][kSumsStride].
constexpr int kSumsStride = LinearBlock::kMaxRows;
using BlockSums = FloatBuffer<LinearBlock::kMaxTokens * kSumsStride>;
static_assert(kSumsStride % kTileRows == 0 && kSumsStride % kLanes == 0);

inline void Normalize(const float* from, int size, const RmsNorm& norm, float* to) {
  Floats squares{};
  ForEachVector(size, [&](int i, int count) {
    const Floats values = Load(from + i, count);
    squares = MultiplyAdd(values, values, squares);
  });
  const float factor = 1 / __builtin_sqrtf(Sum(squares) / static_cast<float>(size) + norm.epsilon);
  ForEachVector(size, [&](int i, int count) {
    Store(to + i, Load(from + i, count) * factor * Load(norm.scale + i, count), count);
  });
}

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

template <class Format>
const Format::Element* RowOf(const Weight& weight, int row) {
  return static_cast<const Format::Element*>(weight.data) + static_cast<size_t>(row) * weight.cols;
}

inline int RowsPerPart(const LinearOp& op) { return (op.output.cols + kDotRows - 1) / kDotRows; }

// One row of each part times kTokens rows of input. The next call takes the next row of each, so a
// core reads four long streams. On Zen 3 that gave 19 GB/s, and four adjacent rows at best 13.
template <class Format, int kTokens>
void StreamRows(const typename Format::Element* weights, int step, int last_row, const float* input,
                int cols, float* sums, int part_stride) {
  constexpr int kLineCols = kCacheLine / sizeof(*weights);
  constexpr size_t kLeadBytes = 1024;
  DotTile<Format, kTokens> tile(weights, step, last_row, input, cols);
  int col = 0;
  for (; col + kLineCols <= cols; col += kLineCols) {
    tile.PrefetchAfter(col, kLeadBytes);
#pragma GCC unroll 8
    for (int i = 0; i < kLineCols; i += kLanes) tile.Add(col + i, kLanes);
  }
  for (; col < cols; col += kLanes) tile.Add(col, cols - col);
  tile.Write(sums, kSumsStride, part_stride);
}

// sums[part][token][kSumsStride], for the weight's rows from `offset`.
template <class Format>
void SumRows(const LinearOp& op, const LinearBlock& block, int offset, float* sums) {
  const Weight& weight = op.weight;
  for (int i = 0; i < block.rows; ++i) {
    const int row = offset + block.first_row + i;
    for (int token = 0; token < block.tokens; token += kMaxDotInputs) {
      const float* input =
          block.input + static_cast<size_t>(block.first_token + token) * weight.cols;
      WithConstant<kMaxDotInputs>(block.tokens - token, [&](auto tokens) {
        StreamRows<Format, tokens>(RowOf<Format>(weight, row), RowsPerPart(op),
                                   weight.rows - 1 - row, input, weight.cols,
                                   sums + token * kSumsStride + i, block.tokens * kSumsStride);
      });
    }
  }
}

// Columns taken at a time: a tile's weights then stay in L1, and a block's panels in L2.
constexpr int kDepth = 384;

// Adds decoded[kTileRows][kDepth] times a panel to `sums`, and meanwhile prefetches the same
// columns of the rows at `next`.
template <int kVectors, class Element>
void AddTile(const float* decoded, const float* panel, int depth, bool first, float* sums,
             const Element* next, size_t cols) {
  constexpr int kLineCols = kCacheLine / sizeof(Element);
  OuterTile<kVectors> tile;
  if (!first) tile.Read(sums);
  if (next == nullptr) {
    tile.template Add<kDepth, 1>(decoded, panel, depth);
  } else {
    for (int k = 0; k < depth; k += kLineCols) {
      for (int r = 0; r < kTileRows; ++r) Prefetch(next, (r * cols + k) * sizeof(Element));
      tile.template Add<kDepth, 1>(decoded + k, panel + k * kPanelWidth,
                                   std::min(kLineCols, depth - k));
    }
  }
  tile.Write(sums);
}

// Tokens lie along the lanes, so the weights need no other layout than the checkpoint's: a tile of
// them is widened once, and then broadcast against every panel.
template <class Format>
void SumPanels(const Weight& weight, const LinearBlock& block, int offset, float* sums) {
  FloatBuffer<kTileRows * kDepth> decoded;
  BlockSums transposed;  // [panel][kSumsStride][kPanelWidth]
  const size_t cols = weight.cols;
  const auto* weights = RowOf<Format>(weight, offset + block.first_row);
  for (int col = 0; col < weight.cols; col += kDepth) {
    const int depth = std::min(kDepth, weight.cols - col);
    for (int row = 0; row < block.rows; row += kTileRows) {
      for (int r = 0; r < kTileRows; ++r) {
        DecodeRow<Format>(weights + std::min(row + r, block.rows - 1) * cols + col, depth,
                          decoded.data() + r * kDepth);
      }
      const auto* next = row + kTileRows < block.rows ? weights + (row + kTileRows) * cols + col
                         : col + depth < weight.cols  ? weights + col + depth
                                                      : weights + block.rows * cols;
      for (int token = 0; token < block.tokens; token += kPanelWidth) {
        const float* panel = block.input + (block.first_token + token) * cols + col * kPanelWidth;
        float* tile_sums = transposed.data() + token * kSumsStride + row * kPanelWidth;
        WithConstant<kPanelVectors>(
            (block.tokens - token + kLanes - 1) / kLanes, [&](auto vectors) {
              AddTile<vectors>(decoded.data(), panel, depth, col == 0, tile_sums,
                               token == 0 ? next : nullptr, cols);
            });
      }
    }
  }
  for (int token = 0; token < block.tokens; token += kPanelWidth) {
    TransposeMatrix(transposed.data() + token * kSumsStride, kPanelWidth, block.rows,
                    std::min(kPanelWidth, block.tokens - token), sums + token * kSumsStride,
                    kSumsStride);
  }
}

// Makes the op's result of a block's products. `second_half` is read only if it is gated.
inline void FinishBlock(const LinearOp& op, const LinearBlock& block, const float* sums,
                        const float* second_half) {
  for (int token = 0; token < block.tokens; ++token) {
    float* output = static_cast<float*>(op.output.data) + block.first_row +
                    static_cast<size_t>(block.first_token + token) * op.output.cols;
    ForEachVector(block.rows, [&](int row, int count) {
      const auto biased = [&](const float* from, int first_row) {
        const Floats y = Load(from + token * kSumsStride + row, count);
        return op.bias == nullptr ? y : y + Load(op.bias + first_row + row, count);
      };
      Floats y = biased(sums, block.first_row);
      if (op.result == LinearOp::Result::kAdd) y += Load(output + row, count);
      if (op.result == LinearOp::Result::kGated) {
        y = y / (1 + Exp(-y)) * biased(second_half, block.first_row + op.output.cols);
      }
      Store(output + row, y, count);
    });
  }
}

inline void MultiplyRows(const LinearOp& op, const LinearBlock& block) {
  BlockSums sums;
  BlockSums second_half;
  WithFormat(static_cast<FloatType>(op.weight.format), [&]<class Format>(Format) {
    SumRows<Format>(op, block, 0, sums.data());
    if (op.result != LinearOp::Result::kGated) return;
    SumRows<Format>(op, block, op.output.cols, second_half.data());
  });
  for (int part = 0; part < kDotRows; ++part) {
    LinearBlock rows = block;
    rows.first_row += part * RowsPerPart(op);
    rows.rows = std::min(block.rows, op.output.cols - rows.first_row);
    const int first = part * block.tokens * kSumsStride;
    if (rows.rows > 0) FinishBlock(op, rows, sums.data() + first, second_half.data() + first);
  }
}

inline void MultiplyPanels(const LinearOp& op, const LinearBlock& block) {
  BlockSums sums;
  BlockSums second_half;
  WithFormat(static_cast<FloatType>(op.weight.format), [&]<class Format>(Format) {
    SumPanels<Format>(op.weight, block, 0, sums.data());
    if (op.result != LinearOp::Result::kGated) return;
    SumPanels<Format>(op.weight, block, op.output.cols, second_half.data());
  });
  FinishBlock(op, block, sums.data(), second_half.data());
}

}  // namespace sluice::SLUICE_SIMD
