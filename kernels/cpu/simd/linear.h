// What comes before and after the products of a linear layer.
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

inline float SumOfSquares(const float* from, int size) {
  Floats squares{};
  ForEachVector(size, [&](int i, int count) {
    const Floats values = Load(from + i, count);
    squares = MultiplyAdd(values, values, squares);
  });
  return Sum(squares);
}

inline void ApplyNorm(const float* from, int size, const RmsNorm& norm, float mean_square,
                      float* to) {
  const float factor = 1 / __builtin_sqrtf(mean_square + norm.epsilon);
  ForEachVector(size, [&](int i, int count) {
    Store(to + i, Load(from + i, count) * factor * Load(norm.scale + i, count), count);
  });
}

inline void Normalize(const float* from, int size, const RmsNorm& norm, float* to) {
  ApplyNorm(from, size, norm, SumOfSquares(from, size) / static_cast<float>(size), to);
}

inline void Arrange(const float* from, int size, WeightFormat format, float* to) {
  if (!IsArranged(format)) {
    std::memmove(to, from, size * sizeof(float));
    return;
  }
  ForEachGroup(size, [&](size_t col, int lanes) SLUICE_INLINE {
    FloatBuffer<kGroupCols> group;
    TransposeMatrix(from + col, kGroupVectors, lanes, kGroupVectors, group.data(), lanes);
    std::memcpy(to + col, group.data(), sizeof(float) * kGroupVectors * lanes);
  });
}

inline void AddScaled(const float* from, int size, float factor, float* to) {
  ForEachVector(size, [&](int i, int count) {
    Store(to + i, MultiplyAdd(Load(from + i, count), Broadcast(factor), Load(to + i, count)),
          count);
  });
}

// limit * tanh(x / limit)
inline Floats SoftLimit(Floats x, float limit) { return limit * (2 * Sigmoid(2 / limit * x) - 1); }

inline Floats Activate(const Activation& activation, Floats gate, Floats up) {
  if (activation.kind == Activation::Kind::kSwiglu) return Silu(gate) * up;
  if (activation.kind == Activation::Kind::kGeglu)
    return gate * Sigmoid(gate * (Activation::kGeluLinear + Activation::kGeluCubic * gate * gate)) *
           up;
  if (activation.kind == Activation::Kind::kGlu) return gate * Sigmoid(up);
  const float limit = activation.limit;
  if (activation.kind == Activation::Kind::kSitu)
    return SoftLimit(gate, limit) * Sigmoid(gate) * SoftLimit(up, activation.up_limit);
  // With the limit first, a NaN stays one.
  gate = Min(Broadcast(limit), gate);
  up = Max(Broadcast(-limit), Min(Broadcast(limit), up));
  if (activation.kind == Activation::Kind::kClampedSwiglu) return Silu(gate) * up;
  return gate * Sigmoid(1.702F * gate) * (up + 1);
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
      if (op.result == LinearOp::Result::kSquaredRelu) y = y < 0 ? Floats{} : y * y;
      if (op.result == LinearOp::Result::kGated) {
        y = Activate(op.activation, y, biased(second_half, block.first_row + op.output.cols));
      }
      if (op.result == LinearOp::Result::kGatedByOutput)
        y = Activate(op.activation, Load(output + row, count), y);
      Store(output + row, y, count);
    });
  }
}

inline int RowsPerPart(const LinearOp& op) { return (op.output.cols + kDotRows - 1) / kDotRows; }

// Computes a block for multiply_rows. sum_rows(offset, sums) writes sums[part][token][kSumsStride],
// for the weight's rows from `offset`.
template <class SumRows>
void MultiplyParts(const LinearOp& op, const LinearBlock& block, const SumRows& sum_rows) {
  BlockSums sums;
  BlockSums second_half;
  sum_rows(0, sums.data());
  if (op.result == LinearOp::Result::kGated) sum_rows(op.output.cols, second_half.data());
  for (int part = 0; part < kDotRows; ++part) {
    LinearBlock rows = block;
    rows.first_row += part * RowsPerPart(op);
    rows.rows = std::min(block.rows, op.output.cols - rows.first_row);
    const int first = part * block.tokens * kSumsStride;
    if (rows.rows > 0) FinishBlock(op, rows, sums.data() + first, second_half.data() + first);
  }
}

// Writes a block's products as [panel][kSumsStride][kPanelWidth], for the rows from `offset`.
using PanelSummer = void (*)(const Weight& weight, const LinearBlock& block, int offset,
                             float* sums);

// Computes a block for multiply_panels.
inline void MultiplyPanelsBy(PanelSummer sum_panels, const LinearOp& op, const LinearBlock& block) {
  std::array<BlockSums, 2> halves;
  BlockSums transposed;
  for (int half = 0; half < (op.result == LinearOp::Result::kGated ? 2 : 1); ++half) {
    sum_panels(op.weight, block, half * op.output.cols, transposed.data());
    for (int token = 0; token < block.tokens; token += kPanelWidth) {
      TransposeMatrix(transposed.data() + token * kSumsStride, kPanelWidth, block.rows,
                      std::min(kPanelWidth, block.tokens - token),
                      halves[half].data() + token * kSumsStride, kSumsStride);
    }
  }
  FinishBlock(op, block, halves[0].data(), halves[1].data());
}

}  // namespace sluice::SLUICE_SIMD
