// Tokens go in waves, so that their scores take little memory. Tasks first share each token's
// pools, and then one picks for each token.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include "kernels/cpu/attention/rotation.h"
#include "kernels/cpu/linear/small_product.h"

namespace sluice::cpu {
namespace {

constexpr int kTilePools = 48;

int WaveTokens(const Cores& cores, const IndexOp& op) {
  return std::min(op.batch.num_tokens, cores.pool.size());
}

int PoolsOf(const IndexOp& op, int row) { return (PositionOf(op.batch, row) + 1) / op.pool_tokens; }

// Takes every `shares`-th tile.
void Score(const SimdKernels& kernels, const IndexOp& op, int row, int share, int shares,
           float* scores) {
  const int pools = PoolsOf(op, row);
  if (pools <= op.top_k || share * kTilePools >= pools) return;
  const int dim = op.keys.cols;
  std::array<float, IndexOp::kMaxHeads * IndexOp::kMaxDim> queries;
  std::copy_n(RowOf(op.queries, row), op.queries.cols, queries.begin());
  const Rotation rotation(op.rope, PositionOf(op.batch, row));
  for (int head = 0; head < op.num_heads; ++head) rotation.Apply(&queries[head * dim], dim);
  const float* weights = RowOf(op.weights, row + 1) - op.num_heads;

  std::array<float, kTilePools * IndexOp::kMaxDim> keys;
  std::array<float, kTilePools * IndexOp::kMaxHeads> products;
  for (int first = share * kTilePools; first < pools; first += shares * kTilePools) {
    const int count = std::min(kTilePools, pools - first);
    for (int i = 0; i < count; ++i)
      std::copy_n(op.keys.At<float>(op.batch.span_of_row[row], first + i), dim, &keys[i * dim]);
    SmallProduct{{queries.data(), WeightFormat::kF32, op.num_heads, dim},
                 keys.data(),
                 count,
                 products.data()}
        .Run(kernels);
    for (int i = 0; i < count; ++i) {
      float score = 0;
      for (int head = 0; head < op.num_heads; ++head)
        score += weights[head] * std::max(products[i * op.num_heads + head], 0.0F);
      scores[first + i] = std::isnan(score) ? std::numeric_limits<float>::lowest() : score;
    }
  }
}

void Pick(const IndexOp& op, int row, const float* scores, std::span<int32_t> pools) {
  std::iota(pools.begin(), pools.end(), 0);
  if (std::ssize(pools) > op.top_k) {
    std::ranges::nth_element(pools, pools.begin() + op.top_k, [&](int32_t a, int32_t b) {
      return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
    });
    pools = pools.first(op.top_k);
    std::ranges::sort(pools);
  }
  std::ranges::copy(pools, op.picks + static_cast<size_t>(row) * op.top_k);
}

}  // namespace

size_t ScratchBytes(const Cores& cores, const IndexOp& op) {
  return 2 * ArrayBytes<float>(static_cast<size_t>(WaveTokens(cores, op)) * op.max_pools);
}

void Run(const Cores& cores, const IndexOp& op, std::byte* scratch) {
  const int wave = WaveTokens(cores, op);
  const size_t stride = op.max_pools;
  auto* scores = TakeArray<float>(scratch, wave * stride);
  auto* pools = TakeArray<int32_t>(scratch, wave * stride);
  for (int first = 0; first < op.batch.num_tokens; first += wave) {
    const int tokens = std::min(wave, op.batch.num_tokens - first);
    const int shares = CeilDiv(2 * cores.pool.size(), tokens);
    cores.pool.For(tokens * shares, [&](int task, int /*thread*/) {
      const int i = task / shares;
      Score(cores.kernels, op, first + i, task % shares, shares, scores + i * stride);
    });
    cores.pool.For(tokens, [&](int i, int /*thread*/) {
      Pick(op, first + i, scores + i * stride,
           std::span(pools + i * stride, PoolsOf(op, first + i)));
    });
  }
}

}  // namespace sluice::cpu
