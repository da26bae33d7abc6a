#pragma once

#include "kernels/cpu/simd/quantised.h"
#include "kernels/cpu/simd/tiles.h"
#include "kernels/cpu/simd_kernels.h"

namespace sluice::SLUICE_SIMD {

// A block's products, as [token][kSumsStride].
constexpr int kSumsStride = LinearBlock::kMaxRows;
using BlockSums = FloatBuffer<LinearBlock::kMaxTokens * kSumsStride>;
static_assert(kSumsStride % kTileRows == 0 && kSumsStride % kLanes == 0);

inline float* TokenRow(const Activations& activations, size_t token) {
  return static_cast<float*>(activations.data) + token * activations.cols;
}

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

inline void Arrange(const float* from, int size, WeightFormat format, float* to) {
  if (!IsArranged(format)) {
    std::memmove(to, from, size * sizeof(float));
    return;
  }
  for (int col = 0; col < size; col += kGroupCols) {
    FloatBuffer<kGroupCols> group;
    TransposeMatrix(from + col, kGroupVectors, kLanes, kGroupVectors, group.data(), kLanes);
    std::memcpy(to + col, group.data(), sizeof(group));
  }
}

inline void AddScaled(const float* from, int size, float factor, float* to) {
  ForEachVector(size, [&](int i, int count) {
    Store(to + i, MultiplyAdd(Load(from + i, count), Broadcast(factor), Load(to + i, count)),
          count);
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

inline int RowsPerPart(const LinearOp& op) { return (op.output.cols + kDotRows - 1) / kDotRows; }

// One row of each part times kTokens rows of input. The next call takes the next row of each, so a
// core reads four long streams. On Zen 3 that gave 19 GB/s, and four adjacent rows at best 13.
template <class Format, int kTokens>
void StreamRows(const Record& record, int row, int step, int last_row, const float* input,
                float* sums, int part_stride) {
  using Element = Format::Element;
  constexpr int kLineCols = kCacheLine / sizeof(Element);
  const int cols = static_cast<int>(record.cols);
  const auto* weights = reinterpret_cast<const Element*>(record.elements) + row * record.cols;
  DotTile<Format, kTokens> tile(weights, step, last_row - row, cols, input, cols);
  int col = 0;
  for (; col + kLineCols <= cols; col += kLineCols) {
    tile.PrefetchAfter(col, kLeadBytes);
#pragma GCC unroll 8
    for (int i = 0; i < kLineCols; i += kLanes) tile.Add(col + i, kLanes);
  }
  for (; col < cols; col += kLanes) tile.Add(col, cols - col);
  tile.Write(sums, kSumsStride, part_stride);
}

// Likewise. A group's products are summed before they are scaled. The running sums are touched only
// once a group, so they can stay in memory and leave the registers to unpacking.
template <Quantised Format, int kTokens>
void StreamRows(const Record& record, int row, int step, int last_row, const float* input,
                float* sums, int part_stride) {
  const size_t cols = record.cols;
  std::array<Format, kDotRows> rows;
  for (int r = 0; r < kDotRows; ++r) rows[r] = Format(record, std::min(row + r * step, last_row));
  std::array<std::array<Floats, kDotRows>, kTokens> totals{};
  for (size_t col = 0; col < cols; col += kGroupCols) {
#pragma GCC unroll 1
    for (int r = 0; r < kDotRows; ++r) {
      rows[r].PrefetchAfter(col);
      std::array<Floats, kTokens> group{};
      rows[r].Unpack(col, [&](int j, Floats weights) {
#pragma GCC unroll 8
        for (int t = 0; t < kTokens; ++t) {
          group[t] = MultiplyAdd(weights, Load(input + t * cols + col + j * kLanes), group[t]);
        }
      });
      const Floats scales = rows[r].Scales(col);
#pragma GCC unroll 8
      for (int t = 0; t < kTokens; ++t) totals[t][r] = MultiplyAdd(group[t], scales, totals[t][r]);
    }
  }
  for (int t = 0; t < kTokens; ++t) {
    const Quad products = SumEach(totals[t]);
    for (int r = 0; r < kDotRows; ++r) {
      sums[t * kSumsStride + r * part_stride] = products[r] * rows[r].row_scale();
    }
  }
}

// sums[part][token][kSumsStride], for the weight's rows from `offset`.
template <class Format>
void SumRows(const LinearOp& op, const LinearBlock& block, int offset, float* sums) {
  constexpr int kMaxTokens = Quantised<Format> ? 6 : kMaxDotInputs;
  const Record record(op.weight);
  for (int i = 0; i < block.rows; ++i) {
    for (int token = 0; token < block.tokens; token += kMaxTokens) {
      const float* input = block.input + (block.first_token + token) * record.cols;
      WithConstant<kMaxTokens>(block.tokens - token, [&](auto tokens) {
        StreamRows<Format, tokens>(record, offset + block.first_row + i, RowsPerPart(op),
                                   op.weight.rows - 1, input, sums + token * kSumsStride + i,
                                   block.tokens * kSumsStride);
      });
    }
  }
}

// Columns taken at a time: a tile's weights then stay in L1, and a block's panels in L2.
constexpr int kDepth = 384;
static_assert(kDepth % kGroupCols == 0);

// Writes `size` columns of a row from `col`, in the order of the arranged input.
template <class Format>
void WidenRow(const Record& record, int row, int col, int size, float* to) {
  if constexpr (Quantised<Format>) {
    const Format weights(record, row);
    const float row_scale = weights.row_scale();
    for (int i = 0; i < size; i += kGroupCols) {
      const Floats scales = weights.Scales(col + i) * row_scale;
      weights.Unpack(col + i,
                     [&](int j, Floats values) { Store(to + i + j * kLanes, values * scales); });
    }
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
  decltype(&WidenRow<F32>) widen_row = nullptr;
  WithFormat(weight.format, [&]<class Format>(Format) { widen_row = WidenRow<Format>; });
  FloatBuffer<kTileRows * kDepth> decoded;
  BlockSums transposed;  // [panel][kSumsStride][kPanelWidth]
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
        float* tile_sums = transposed.data() + token * kSumsStride + row * kPanelWidth;
        WithConstant<kPanelVectors>((block.tokens - token + kLanes - 1) / kLanes,
                                    [&](auto vectors) {
                                      AddTile<vectors>(decoded.data(), panel, depth, col == 0,
                                                       tile_sums, token == 0 ? &next : nullptr);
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
    float* output = TokenRow(op.output, block.first_token + token) + block.first_row;
    ForEachVector(block.rows, [&](int row, int count) {
      const auto biased = [&](const float* from, int first_row) {
        const Floats y = Load(from + token * kSumsStride + row, count);
        return op.bias == nullptr ? y : y + Load(op.bias + first_row + row, count);
      };
      Floats y = biased(sums, block.first_row);
      if (op.result == LinearOp::Result::kAdd) y += Load(output + row, count);
      if (op.result == LinearOp::Result::kGated) {
        y = Silu(y) * biased(second_half, block.first_row + op.output.cols);
      }
      Store(output + row, y, count);
    });
  }
}

inline void MultiplyRows(const LinearOp& op, const LinearBlock& block) {
  BlockSums sums;
  BlockSums second_half;
  WithFormat(op.weight.format, [&]<class Format>(Format) {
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
  SumPanels(op.weight, block, 0, sums.data());
  if (op.result == LinearOp::Result::kGated) {
    SumPanels(op.weight, block, op.output.cols, second_half.data());
  }
  FinishBlock(op, block, sums.data(), second_half.data());
}

}  // namespace sluice::SLUICE_SIMD
