// A task takes some heads of one token through the rows that it sees, a tile at a time, with an
// online softmax.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "kernels/cpu/attention/rotation.h"
#include "kernels/cpu/linear/small_product.h"

namespace sluice::cpu {
namespace {

constexpr int kTaskHeads = 8;
constexpr int kTileRows = 12;  // With the queries, they stay in L1.

class Heads {
 public:
  Heads(const SimdKernels& kernels, const LatentAttentionOp& op, int row, int first)
      : kernels_(kernels),
        op_(op),
        cols_(op.tokens.cols),
        count_(std::min(kTaskHeads, op.num_heads - first)),
        position_(PositionOf(op.batch, row)),
        outputs_(RowOf(op.output, row) + first * op.value_dim) {
    std::copy_n(RowOf(op.queries, row) + first * cols_, count_ * cols_, queries_.begin());
    std::fill_n(outputs_, count_ * op.value_dim, 0);
    std::fill_n(tile_.begin(), cols_, 1);
    const Rotation rotation(op.rope, position_);
    for (int head = 0; head < count_; ++head) {
      float* query = &queries_[head * cols_];
      if (op.norms_queries) kernels.normalize(query, cols_, {tile_.data(), op.epsilon}, query);
      rotation.Apply(query, cols_);
      const bool has_sink = op.sinks != nullptr;
      best_[head] = has_sink ? op.sinks[first + head] : std::numeric_limits<float>::lowest();
      totals_[head] = has_sink ? 1 : 0;
    }
  }

  void See(const float* row) {
    std::copy_n(row, cols_, &tile_[held_ * cols_]);
    if (++held_ == kTileRows) TakeTile();
  }

  void Finish() {
    if (held_ > 0) TakeTile();
    const Rotation back(op_.rope, -position_);
    for (int head = 0; head < count_; ++head) {
      if (totals_[head] != 0) Scale(head, 1 / totals_[head]);
      back.Apply(outputs_ + head * op_.value_dim, op_.value_dim);
    }
  }

 private:
  void Scale(int head, float factor) {
    for (float& value : std::span(outputs_ + head * op_.value_dim, op_.value_dim)) value *= factor;
  }

  void TakeTile() {
    std::array<float, kTileRows * kTaskHeads> scores;
    SmallProduct{
        {queries_.data(), WeightFormat::kF32, count_, cols_}, tile_.data(), held_, scores.data()}
        .Run(kernels_);
    for (int head = 0; head < count_; ++head) {
      for (int i = 0; i < held_; ++i) {
        const float score = op_.scale * scores[i * count_ + head];
        if (score > best_[head]) {
          const float factor = std::exp(std::exchange(best_[head], score) - score);
          totals_[head] *= factor;
          Scale(head, factor);
        }
        const float weight = std::exp(score - best_[head]);
        totals_[head] += weight;
        kernels_.add_scaled(&tile_[i * cols_], op_.value_dim, weight,
                            outputs_ + head * op_.value_dim);
      }
    }
    held_ = 0;
  }

  const SimdKernels& kernels_;
  const LatentAttentionOp& op_;
  int cols_;
  int count_;
  int position_;
  float* outputs_;
  int held_ = 0;
  std::array<float, kTaskHeads> best_;
  std::array<float, kTaskHeads> totals_;
  alignas(64) std::array<float, kTaskHeads * LatentAttentionOp::kMaxCols> queries_;
  alignas(64) std::array<float, kTileRows * LatentAttentionOp::kMaxCols> tile_;
};

}  // namespace

void Run(const Cores& cores, const LatentAttentionOp& op, std::byte* /*scratch*/) {
  const int tokens = op.batch.num_tokens;
  cores.pool.For(tokens * CeilDiv(op.num_heads, kTaskHeads), [&](int task, int /*thread*/) {
    const SeenRows seen(op, task % tokens);
    Heads heads(cores.kernels, op, task % tokens, task / tokens * kTaskHeads);
    for (int i = 0; i < seen.size(); ++i) {
      if (const auto* row = seen.At<float>(i)) heads.See(row);
    }
    heads.Finish();
  });
}

}  // namespace sluice::cpu
