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

// Four rows of weights times kTokens rows of input. Each row is a stream that is prefetched a
// little ahead, and from its end on into the row four below: a core's own prefetcher stops at every
// 4 KiB.
template <class Format, int kTokens>
void StreamRows(const typename Format::Element* weights, int rows, const float* input, int cols,
                float* sums) {
  constexpr int kElementBytes = sizeof(*weights);
  constexpr int kLineCols = kCacheLine / kElementBytes;
  const int lead = std::min(cols, 2048 / kElementBytes);
  DotTile<Format, kTokens> tile(weights, rows, input, cols);
  int col = 0;
  for (; col + kLineCols <= cols; col += kLineCols) {
    const size_t ahead = col + lead + (col + lead < cols ? 0 : (kDotRows - 1) * cols);
    for (int r = 0; r < kDotRows; ++r) Prefetch(weights, (ahead + r * cols) * kElementBytes);
#pragma GCC unroll 8
    for (int i = 0; i < kLineCols; i += kLanes) tile.Add(col + i, kLanes);
  }
  for (; col < cols; col += kLanes) tile.Add(col, cols - col);
  tile.Write(sums, kSumsStride);
}

template <class Format>
void SumRows(const Weight& weight, const LinearBlock& block, float* sums) {
  for (int row = 0; row < block.rows; row += kDotRows) {
    for (int token = 0; token < block.tokens; token += kMaxDotInputs) {
      const float* input =
          block.input + static_cast<size_t>(block.first_token + token) * weight.cols;
      WithConstant<kMaxDotInputs>(block.tokens - token, [&](auto tokens) {
        StreamRows<Format, tokens>(RowOf<Format>(weight, block.first_row + row), block.rows - row,
                                   input, weight.cols, sums + token * kSumsStride + row);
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
void SumPanels(const Weight& weight, const LinearBlock& block, float* sums) {
  FloatBuffer<kTileRows * kDepth> decoded;
  BlockSums transposed;  // [panel][kSumsStride][kPanelWidth]
  const size_t cols = weight.cols;
  const auto* weights = RowOf<Format>(weight, block.first_row);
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

// Computes a block's products with `sum`, and makes the op's result of them.
inline void FinishBlock(const LinearOp& op, const LinearBlock& block,
                        void (*sum)(const Weight&, const LinearBlock&, float*)) {
  BlockSums sums;
  BlockSums second_half;
  sum(op.weight, block, sums.data());
  if (op.result == LinearOp::Result::kGated) {
    LinearBlock lower = block;
    lower.first_row += op.output.cols;
    sum(op.weight, lower, second_half.data());
  }
  for (int token = 0; token < block.tokens; ++token) {
    float* output = static_cast<float*>(op.output.data) + block.first_row +
                    static_cast<size_t>(block.first_token + token) * op.output.cols;
    ForEachVector(block.rows, [&](int row, int count) {
      const auto biased = [&](BlockSums& from, int first_row) {
        const Floats y = Load(from.data() + token * kSumsStride + row, count);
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
  WithFormat(op.weight.type,
             [&]<class Format>(Format) { FinishBlock(op, block, SumRows<Format>); });
}

inline void MultiplyPanels(const LinearOp& op, const LinearBlock& block) {
  WithFormat(op.weight.type,
             [&]<class Format>(Format) { FinishBlock(op, block, SumPanels<Format>); });
}

}  // namespace sluice::SLUICE_SIMD
