// A linear layer for few tokens, bound by reading the weights or, if quantised, by unpacking them.
#pragma once

#include "kernels/cpu/simd/code_rows.h"
#include "kernels/cpu/simd/linear.h"

namespace sluice::SLUICE_SIMD {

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

constexpr int kMaxQuantisedInputs = kRegisters == 32 ? 6 : 4;

// Likewise. A group's products are summed before they are scaled. The running sums are touched only
// once a group, so they can stay in memory and leave the registers to unpacking.
template <Quantised Format, int kTokens>
void StreamRows(const Record& record, int row, int step, int last_row, const float* input,
                float* sums, int part_stride) {
  constexpr int kRows = kTokens <= kRegisters / 16 ? kDotRows : 2;  // Unpacked side by side.
  const size_t cols = record.cols;
  std::array<Format, kDotRows> rows;
  for (int r = 0; r < kDotRows; ++r) rows[r] = Format(record, std::min(row + r * step, last_row));
  std::array<std::array<Floats, kDotRows>, kTokens> totals{};
  ForEachGroup(cols, [&](size_t col, int lanes) SLUICE_INLINE {
#pragma GCC unroll 1
    for (int r = 0; r < kDotRows; r += kRows) {
      std::array<std::array<Floats, kRows>, kTokens> group{};
#pragma GCC unroll 8
      for (int j = 0; j < kGroupVectors; ++j) {
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) {
          const Floats weights = rows[r + i].Unpack(col, j, lanes);
#pragma GCC unroll 8
          for (int t = 0; t < kTokens; ++t) {
            group[t][i] =
                MultiplyAdd(weights, Load(input + t * cols + col + j * lanes, lanes), group[t][i]);
          }
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
        rows[r + i].PrefetchAfter(col);
        const Floats scales = rows[r + i].Scales(col, lanes);
#pragma GCC unroll 8
        for (int t = 0; t < kTokens; ++t)
          totals[t][r + i] = MultiplyAdd(group[t][i], scales, totals[t][r + i]);
      }
    }
  });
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
  constexpr int kMaxTokens = Quantised<Format> ? kMaxQuantisedInputs : kMaxDotInputs;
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

// Likewise, by way of a buffer that stays in L1. One form then serves many formats.
template <>
inline void SumRows<Widened>(const LinearOp& op, const LinearBlock& block, int offset,
                             float* sums) {
  constexpr int kCols = 1024;
  const Record record(op.weight);
  const RowWidener widen = WidenerOf(op.weight.format);
  const int part_stride = block.tokens * kSumsStride;
  FloatBuffer<kDotRows * kCols> rows;
  FloatBuffer<kDotRows * kMaxDotInputs> products;
  for (int i = 0; i < block.rows; ++i) {
    for (int col = 0; col < op.weight.cols; col += kCols) {
      const int size = std::min(kCols, op.weight.cols - col);
      for (int r = 0; r < kDotRows; ++r) {
        const int row = offset + block.first_row + i + r * RowsPerPart(op);
        widen(record, std::min(row, op.weight.rows - 1), col, size, rows.data() + r * kCols);
      }
      for (int token = 0; token < block.tokens; token += kMaxDotInputs) {
        const float* input = block.input + (block.first_token + token) * record.cols + col;
        WithConstant<kMaxDotInputs>(block.tokens - token, [&](auto tokens) {
          DotTile<F32, tokens> tile(rows.data(), 1, kDotRows - 1, kCols, input, op.weight.cols);
          for (int k = 0; k < size; k += kLanes) tile.Add(k, kLanes);
          tile.Write(products.data(), kDotRows, 1);
          for (int k = 0; k < tokens * kDotRows; ++k) {
            float& sum =
                sums[k % kDotRows * part_stride + (token + k / kDotRows) * kSumsStride + i];
            sum = (col == 0 ? 0 : sum) + products.data()[k];
          }
        });
      }
    }
  }
}

inline void MultiplyRows(const LinearOp& op, const LinearBlock& block) {
  MultiplyParts(op, block, [&](int offset, float* sums) {
    WithFormat(op.weight.format,
               [&]<class Format>(Format) { SumRows<Format>(op, block, offset, sums); });
  });
}

}  // namespace sluice::SLUICE_SIMD
