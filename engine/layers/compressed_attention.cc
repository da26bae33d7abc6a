#include "engine/layers/compressed_attention.h"

#include <algorithm>
#include <cmath>

namespace sluice {
namespace {

// Adds the projections that it takes.
Compressor MakeCompressor(ModelSource& source, const std::string& module, int cols,
                          const NormStyle& norms, const CompressedAttentionOptions& options,
                          std::vector<Projection>& projections) {
  const int halves = options.indexer ? 2 : 1;
  projections.insert(projections.end(),
                     {{module + ".wkv", halves * cols}, {module + ".wgate", halves * cols}});
  return {source,
          {.cols = cols,
           .pool = {.pool_tokens = options.pool_tokens,
                    .overlaps = halves == 2,
                    .gate_bias = source.weights.Floats(module + ".ape", {options.pool_tokens},
                                                       {halves * cols}),
                    .norm = norms.Load(source, module + ".norm", cols),
                    .rope = options.rope},
           // With the attention's own window, they share its cache group.
           .window = std::max(options.window, halves * options.pool_tokens)}};
}

}  // namespace

CompressedAttention::CompressedAttention(ModelSource& source, const std::string& module,
                                         RmsNorm norm, const CompressedAttentionOptions& options)
    // A drafter's passes have only the first cache group.
    : window_(source, options.head_dim, 1, options.drafts ? 0 : options.window) {
  WeightLoader& weights = source.weights;
  const NormStyle norms{norm.epsilon};
  const int dim = options.head_dim;
  const Slice groups = source.shard.Equal(options.output_groups, "groups of attention heads");
  const int group_heads = options.num_heads / options.output_groups;
  const Slice heads = groups * group_heads;
  const RmsNorm query_norm = norms.Load(source, module + ".q_norm", options.query_rank);
  low_rank_ = Linear::Input(source, {{module + ".wq_a", options.query_rank}}, norm);
  queries_ = Linear::Inner(source, {module + ".wq_b", heads * dim}, options.query_rank, query_norm);
  keys_ = Linear::Input(source, {{module + ".wkv", dim}}, norm);
  store_ = {.normed_cols = dim,
            .norm = norms.Load(source, module + "." + options.key_norm, dim),
            .rope = options.rope};

  std::vector<Projection> pooled;
  if (options.pool_tokens > 0)
    compressor_ = MakeCompressor(source, module + ".compressor", dim, norms, options, pooled);
  if (const std::optional<IndexerOptions>& sizes = options.indexer) {
    const std::string indexer = module + ".indexer";
    indexer_ = {
        MakeCompressor(source, indexer + ".compressor", sizes->head_dim, norms, options, pooled),
        Linear::Inner(source, {indexer + ".wq_b", sizes->num_heads * sizes->head_dim},
                      options.query_rank, query_norm),
        sizes->ToOp(options.pool_tokens, options.rope)};
    pooled.push_back({indexer + ".weights_proj", sizes->num_heads});
  }
  if (!pooled.empty()) to_pool_ = Linear::Input(source, pooled, norm);

  attention_ = {.num_heads = heads.size,
                .norms_queries = true,
                .epsilon = norm.epsilon,
                .rope = options.rope,
                .scale = 1 / std::sqrt(static_cast<float>(dim)),
                .sinks = weights.Floats(module + ".attn_sink", {heads}),
                .value_dim = dim,
                .window = options.window,
                .first_position = options.drafts ? 1 : 0,
                .pool_tokens = options.pool_tokens};
  const int rank = options.output_rank;
  to_groups_ = {
      weights.GroupMatrices(module + ".wo_a", GroupedLinear::RowsOf(groups, rank, 0, rank),
                            group_heads * dim),
      groups.size};
  output_ = Linear::Output(source, module + ".wo_b", groups * rank);
}

void CompressedAttention::Forward(const Pass& pass, Activations input, Activations sum) const {
  const Activations low_rank = pass.Temporary(input.rows, low_rank_.rows(), FloatType::kF32);
  const Activations keys = pass.Temporary(keys_.rows());
  low_rank_.ForwardWith(keys_, pass, input, low_rank, keys);
  LatentAttentionOp attention = attention_;
  attention.batch = pass.batches.front();
  attention.tokens = window_.Store(pass, store_, keys);
  if (compressor_) {
    const Activations projected = to_pool_.Forward(pass, input);
    attention.pools = compressor_->Forward(pass, projected, 0);
    if (indexer_)
      indexer_->Forward(pass, projected, compressor_->input_cols(), low_rank, attention);
  }
  attention.output = pass.Temporary(queries_.rows());
  {
    const Arena::Scope scope(pass.workspace);
    attention.queries = queries_.Forward(pass, low_rank);
    pass.Emit(attention);
  }
  output_.Forward(pass, to_groups_.Forward(pass, attention.output), sum);
}

void CompressedAttention::WriteCache(const Pass& pass, Activations input) const {
  window_.Store(pass, store_, keys_.Forward(pass, input));
}

}  // namespace sluice
