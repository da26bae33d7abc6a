// What latent attention keeps of a sequence, and how it chooses among that.
#pragma once

#include <string>

#include "engine/layers/linear.h"

namespace sluice {

// A row for each `row_tokens` of a sequence. With a window, only so many tokens' are kept.
class RowCache {
 public:
  RowCache() = default;
  RowCache(ModelSource& source, int cols, int row_tokens, int window);

  int cols() const { return cols_; }
  PagedRows Bind(const Pass& pass) const;
  // Fills the batch's rows, as `op` says, from the input's columns from `first_col` on.
  PagedRows Store(const Pass& pass, StoreRowsOp op, Activations input, int first_col = 0) const;

 private:
  int cols_ = 0;
  int block_rows_ = 0;
  CachePart part_;
};

struct CompressorOptions {
  int cols = 0;
  PoolOp pool;        // Without its batch and its rows.
  StoreRowsOp store;  // Likewise, for each token's values and gates.
  int window = 0;     // That it keeps those for, or 0 for ever. It covers a pool's tokens.
};

// Keeps one row for each pool of tokens.
class Compressor {
 public:
  Compressor(ModelSource& source, const CompressorOptions& options);

  int pool_tokens() const { return pool_.pool_tokens; }
  // Each token's values and then its gates.
  int input_cols() const { return tokens_.cols(); }
  PagedRows Forward(const Pass& pass, Activations input, int first_col) const;

 private:
  StoreRowsOp store_;
  PoolOp pool_;
  RowCache tokens_;
  RowCache pools_;
};

// Picks the pools that each token attends to.
struct Indexer {
  // `projected` has the keys' input from `first_col` on, and the heads' weights last. `low_rank` is
  // the queries' input. Sets the attention's picks.
  void Forward(const Pass& pass, Activations projected, int first_col, Activations low_rank,
               LatentAttentionOp& attention) const;

  Compressor keys;
  Linear queries;
  IndexOp index;  // With its sizes and its rope.
};

struct IndexerOptions {
  int num_heads = 0;
  int head_dim = 0;
  int top_k = 0;  // Of pools.
  int context_length = 0;

  IndexOp ToOp(int pool_tokens, InterleavedRope rope = {}) const {
    return {.num_heads = num_heads,
            .rope = rope,
            .pool_tokens = pool_tokens,
            .max_pools = context_length / pool_tokens,
            .top_k = top_k};
  }
};

}  // namespace sluice
