#include "engine/layers/latent_cache.h"

#include <numeric>

namespace sluice {

RowCache::RowCache(ModelSource& source, int cols, int row_tokens, int window) : cols_(cols) {
  if (source.kv_type != KvType::kBF16)
    throw Error("this model's latent attention has no FP8 cache: leave out --kv-cache-dtype");
  CacheKind kind = CacheKind::OfKeys(window);
  // GCC 12.2 can miscompile the signed form.
  kind.tokens_per_block = static_cast<int>(std::lcm<unsigned, unsigned>(kPageTokens, row_tokens));
  block_rows_ = kind.tokens_per_block / row_tokens;
  part_ = source.caches.Claim(
      kind, SizeOf(source.weights.backend().activation_type()) * block_rows_ * cols);
}

PagedRows RowCache::Bind(const Pass& pass) const {
  const Batch& batch = pass.batches[part_.group];
  return {pass.caches.At(part_), batch.spans, batch.blocks, block_rows_, cols_};
}

PagedRows RowCache::Store(const Pass& pass, StoreRowsOp op, Activations input,
                          int first_col) const {
  op.batch = pass.batches.front();
  op.input = input;
  op.first_col = first_col;
  op.rows = Bind(pass);
  pass.Emit(op);
  return op.rows;
}

Compressor::Compressor(ModelSource& source, const CompressorOptions& options)
    : store_(options.store),
      pool_(options.pool),
      tokens_(source, (pool_.overlaps ? 4 : 2) * options.cols, 1, options.window),
      pools_(source, options.cols, pool_.pool_tokens, 0) {}

PagedRows Compressor::Forward(const Pass& pass, Activations input, int first_col) const {
  PoolOp pool = pool_;
  pool.batch = pass.batches.front();
  pool.tokens = tokens_.Store(pass, store_, input, first_col);
  pool.pools = pools_.Bind(pass);
  pass.Emit(pool);
  return pool.pools;
}

void Indexer::Forward(const Pass& pass, Activations projected, int first_col, Activations low_rank,
                      LatentAttentionOp& attention) const {
  IndexOp op = index;
  op.batch = pass.batches.front();
  op.keys = keys.Forward(pass, projected, first_col);
  op.weights = projected;
  op.picks = pass.workspace.Take<int32_t>(static_cast<size_t>(pass.num_tokens()) * op.top_k);
  const Arena::Scope scope(pass.workspace);
  op.queries = queries.Forward(pass, low_rank);
  pass.Emit(op);
  attention.pool_tokens = op.pool_tokens;
  attention.picks = op.picks;
  attention.top_k = op.top_k;
}

}  // namespace sluice
