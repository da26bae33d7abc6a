// The contracts of the ops that latent attention is made of: all heads share one row for each token
// or for each pool of tokens, which is both key and value. See kernels/ops/ops.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/formats/weight.h"
#include "kernels/ops/batch.h"
#include "kernels/ops/tensor.h"

namespace sluice {

SLUICE_HOST_DEVICE inline int PositionOf(const Batch& batch, int row) {
  const SequenceSpan& span = batch.spans[batch.span_of_row[row]];
  return span.position + row - span.first_row;
}

// Native rows that a cache group keeps of each sequence, numbered from its start. Those past its
// end may hold anything, NaN included.
struct PagedRows {
  // Of a row's first number.
  SLUICE_HOST_DEVICE size_t Offset(int span, int row) const {
    const size_t block = blocks[spans[span].first_page + row / block_rows];
    return (block * block_rows + row % block_rows) * cols;
  }
  template <class T>
  SLUICE_HOST_DEVICE T* At(int span, int row) const {
    return static_cast<T*>(data) + Offset(span, row);
  }

  void* data = nullptr;                 // [block][block_rows][cols]
  const SequenceSpan* spans = nullptr;  // These two are of the group's own Batch.
  const int32_t* blocks = nullptr;
  int block_rows = 0;
  int cols = 0;  // A multiple of 8.
};

// Rotates elements 2 * i and 2 * i + 1 of a row's last `dim` by the angle
// float(position) * frequencies[i].
struct InterleavedRope {
  static constexpr int kMaxDim = 128;

  const float* frequencies = nullptr;
  int dim = 0;  // Even.
};

// Writes rows.cols of each token's columns to the row of its position: normed, and then rotated.
struct StoreRowsOp {
  Batch batch;
  Activations input;  // Native
  int first_col = 0;  // Both are multiples of 8.
  int normed_cols = 0;
  RmsNorm norm;                 // Over the first normed_cols. The others pass.
  const float* bias = nullptr;  // With one, the norm is a LayerNorm: it subtracts the mean first.
  InterleavedRope rope;
  PagedRows rows;
};

// The last token of each pool writes the pool's row. In each column that is the mean of the tokens'
// values, weighted by the softmax of their gates plus gate_bias. It is normed, and rotated as at
// the pool's first position.
struct PoolOp {
  static constexpr int kMaxCols = 512;

  // Of a token's values, and of its gates, which follow them.
  SLUICE_HOST_DEVICE int width() const { return overlaps ? 2 * pools.cols : pools.cols; }

  Batch batch;
  PagedRows tokens;
  int first_col = 0;  // Of the values. A multiple of 8.
  int pool_tokens = 0;
  // A pool then has the second halves of its own tokens, and the first ones of the pool before.
  bool overlaps = false;
  const float* gate_bias = nullptr;  // [pool_tokens][width]
  RmsNorm norm;
  InterleavedRope rope;
  PagedRows pools;
};

// Each token picks, of the pools that end at or before it, the top_k with the largest
//   sum over heads h of weights[h] * max(rotated query[h] . key, 0)
// and among equals the earliest. If there are no more than that, it picks them all.
struct IndexOp {
  static constexpr int kMaxHeads = 64;
  static constexpr int kMaxDim = 128;

  Batch batch;
  Activations queries;  // Native [tokens, num_heads * keys.cols]
  int num_heads = 0;
  InterleavedRope rope;
  Activations weights;  // Native. They are its last columns.
  PagedRows keys;       // Its columns are a multiple of 32.
  int pool_tokens = 0;
  int max_pools = 0;  // Of any sequence.
  int top_k = 0;
  int32_t* picks = nullptr;  // [tokens][top_k], ascending. The rest of a short list is undefined.
};

// Each head of a token attends, in one softmax, to the rows that SeenRows lists. Queries are normed
// and then rotated, and the outputs are rotated back. A token that sees nothing gets zeros.
struct LatentAttentionOp {
  static constexpr int kMaxCols = 576;
  static constexpr int kMaxValueDim = 512;

  Batch batch;
  Activations queries;  // Native [tokens, num_heads * tokens.cols]
  int num_heads = 0;
  bool norms_queries = false;  // Each head's, with no scale.
  float epsilon = 0;
  InterleavedRope rope;  // With one, the value is the whole row.
  float scale = 1;       // Of the scores.
  // [num_heads], optional: one more score in each softmax, not scaled, whose value is zero.
  const float* sinks = nullptr;
  int value_dim = 0;  // A row's first columns. Both widths are multiples of 32.

  PagedRows tokens;
  int window = 0;          // If not 0, a token sees this many positions, its own included.
  int first_position = 0;  // No token sees a position before it.
  int pool_tokens = 0;
  // If it has columns, a token also sees the pools that end at or before it.
  PagedRows pools;
  // Optional, as an IndexOp leaves them: the only pools that it sees. Without `pools`, it sees
  // their tokens and those of its unfinished pool, and no others.
  const int32_t* picks = nullptr;
  int top_k = 0;
  Activations output;  // Native [tokens, num_heads * value_dim]
};

// The rows that one token of a LatentAttentionOp sees.
class SeenRows {
 public:
  SLUICE_HOST_DEVICE SeenRows(const LatentAttentionOp& op, int row)
      : op_(op),
        span_(op.batch.span_of_row[row]),
        position_(PositionOf(op.batch, row)),
        picks_(op.picks != nullptr ? op.picks + static_cast<size_t>(row) * op.top_k : nullptr) {
    int pools = op.pool_tokens > 0 ? (position_ + 1) / op.pool_tokens : 0;
    if (op.window > 0 && position_ >= op.window) first_ = position_ + 1 - op.window;
    if (picks_tokens()) first_ = pools * op.pool_tokens;
    if (picks_ != nullptr && pools > op.top_k) pools = op.top_k;
    size_ = position_ + 1 - first_ + (picks_tokens() ? pools * op.pool_tokens : pools);
  }

  SLUICE_HOST_DEVICE int position() const { return position_; }
  SLUICE_HOST_DEVICE int size() const { return size_; }

  // Null if it is hidden, or past the end.
  template <class T>
  SLUICE_HOST_DEVICE const T* At(int index) const {
    if (index >= size_) return nullptr;
    int token = first_ + index;
    if (const int older = token - position_ - 1; older >= 0) {
      if (!picks_tokens()) return op_.pools.At<T>(span_, picks_ != nullptr ? picks_[older] : older);
      token = picks_[older / op_.pool_tokens] * op_.pool_tokens + older % op_.pool_tokens;
    }
    return token >= op_.first_position ? op_.tokens.At<T>(span_, token) : nullptr;
  }

 private:
  SLUICE_HOST_DEVICE bool picks_tokens() const { return picks_ != nullptr && op_.pools.cols == 0; }

  const LatentAttentionOp& op_;
  int span_;
  int position_;
  const int32_t* picks_;
  int first_ = 0;  // Of the tokens up to its own.
  int size_ = 0;
};

// A block-diagonal product: each group of the input's columns times that group's weight^T.
struct GroupedLinearOp {
  SLUICE_HOST_DEVICE Weight WeightOf(int group) const {
    return weight.At(static_cast<const std::byte*>(weight.data) + group * WeightBytes(weight));
  }

  Activations input;  // Native [tokens, groups * weight.cols]
  // The first group's, which the others' follow. Plain or block FP8, with rows in eights.
  Weight weight;
  int groups = 0;
  Activations output;  // Native [tokens, groups * weight.rows]
};

}  // namespace sluice
