// The ops that fill latent attention's caches. A task takes a token.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "kernels/cpu/attention/rotation.h"
#include "kernels/cpu/cpu_ops.h"

namespace sluice::cpu {
namespace {

// Of the pool whose tokens start at `first`.
void Pool(const PoolOp& op, int span, int first, float* pooled) {
  const int cols = op.pools.cols;
  // Calls body(column, value, gate) for each of each token.
  const auto for_each = [&](const auto& body) {
    for (int token = op.overlaps && first > 0 ? first - op.pool_tokens : first;
         token < first + op.pool_tokens; ++token) {
      const int half = op.overlaps && token >= first ? cols : 0;
      const float* values = op.tokens.At<float>(span, token) + op.first_col + half;
      const float* bias = op.gate_bias + token % op.pool_tokens * op.width() + half;
      for (int i = 0; i < cols; ++i) body(i, values[i], values[op.width() + i] + bias[i]);
    }
  };
  std::array<float, PoolOp::kMaxCols> best;
  std::array<float, PoolOp::kMaxCols> totals{};
  best.fill(std::numeric_limits<float>::lowest());
  std::fill_n(pooled, cols, 0);
  for_each([&](int i, float /*value*/, float gate) { best[i] = std::max(best[i], gate); });
  for_each([&](int i, float value, float gate) {
    const float weight = std::exp(gate - best[i]);
    totals[i] += weight;
    pooled[i] += weight * value;
  });
  for (int i = 0; i < cols; ++i) pooled[i] /= totals[i];
}

}  // namespace

void Run(const Cores& cores, const StoreRowsOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.batch.num_tokens, [&](int row, int /*thread*/) {
    const int position = PositionOf(op.batch, row);
    auto* stored = op.rows.At<float>(op.batch.span_of_row[row], position);
    std::copy_n(RowOf(op.input, row) + op.first_col, op.rows.cols, stored);
    const std::span normed(stored, op.normed_cols);
    if (op.bias != nullptr) {
      const float mean =
          std::reduce(normed.begin(), normed.end()) / static_cast<float>(op.normed_cols);
      for (float& value : normed) value -= mean;
    }
    if (!normed.empty()) cores.kernels.normalize(stored, op.normed_cols, op.norm, stored);
    if (op.bias != nullptr) cores.kernels.add_scaled(op.bias, op.normed_cols, 1, stored);
    Rotation(op.rope, position).Apply(stored, op.rows.cols);
  });
}

void Run(const Cores& cores, const PoolOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.batch.num_tokens, [&](int row, int /*thread*/) {
    const int span = op.batch.span_of_row[row];
    const int first = PositionOf(op.batch, row) + 1 - op.pool_tokens;
    if (first % op.pool_tokens != 0) return;
    auto* pooled = op.pools.At<float>(span, first / op.pool_tokens);
    Pool(op, span, first, pooled);
    if (op.norm.scale != nullptr) cores.kernels.normalize(pooled, op.pools.cols, op.norm, pooled);
    Rotation(op.rope, first).Apply(pooled, op.pools.cols);
  });
}

}  // namespace sluice::cpu
