#include "engine/layers/mla.h"

#include <cmath>

namespace sluice {
namespace {

constexpr float kIndexerEpsilon = 1e-6F;

// GLM's. Adds the projections that it takes.
Indexer MakeIndexer(ModelSource& source, const std::string& module, RmsNorm query_norm,
                    const MlaOptions& options, const IndexerOptions& sizes,
                    std::vector<Projection>& projections) {
  WeightLoader& weights = source.weights;
  const int dim = sizes.head_dim;
  projections.insert(projections.end(), {{module + ".wk", dim},
                                         {module + ".index_kpool_compress_gate", dim},
                                         {module + ".weights_proj", sizes.num_heads}});
  const CompressorOptions keys{
      .cols = dim,
      .pool = {.pool_tokens = options.pool_tokens,
               .gate_bias = weights.Floats(module + ".index_kpool_compress_ape",
                                           {options.pool_tokens}, {dim})},
      .store = {.normed_cols = dim,
                .norm = NormStyle{kIndexerEpsilon}.Load(source, module + ".k_norm", dim),
                .bias = weights.Biases({{module + ".k_norm", dim}})},
      // A drafter's passes have only the first cache group.
      .window = options.drafts ? 0 : options.pool_tokens};
  return {{source, keys},
          Linear::Inner(source, {module + ".wq_b", sizes.num_heads * dim}, options.query_rank,
                        query_norm),
          sizes.ToOp(options.pool_tokens)};
}

}  // namespace

Mla::Mla(ModelSource& source, const std::string& module, RmsNorm norm, const MlaOptions& options)
    : cache_(source, options.latent_dim + options.shared_key_dim, 1, 0) {
  WeightLoader& weights = source.weights;
  const Slice heads = source.shard.Equal(options.num_heads, "attention heads");
  const int query_dim = options.key_dim + options.shared_key_dim;
  const RmsNorm query_norm =
      options.inner_norms.Load(source, module + ".q_a_layernorm", options.query_rank);
  low_rank_ = Linear::Input(source, {{module + ".q_a_proj", options.query_rank}}, norm);
  queries_ = Linear::Inner(source, {module + ".q_b_proj", heads * query_dim}, options.query_rank,
                           query_norm);
  std::vector<Projection> projections = {{module + ".kv_a_proj_with_mqa", cache_.cols()}};
  if (options.indexer)
    indexer_ = MakeIndexer(source, module + ".indexer", query_norm, options, *options.indexer,
                           projections);
  latent_ = Linear::Input(source, projections, norm);
  store_ = {
      .normed_cols = options.latent_dim,
      .norm = options.inner_norms.Load(source, module + ".kv_a_layernorm", options.latent_dim)};

  const std::string expansion = module + ".kv_b_proj";
  const auto rows_of = [&](int offset, int size) {
    return GroupedLinear::RowsOf(heads, options.key_dim + options.value_dim, offset, size);
  };
  to_latent_ = {weights.TransposedGroupMatrices(expansion, rows_of(0, options.key_dim),
                                                options.latent_dim, options.shared_key_dim),
                heads.size};
  attention_ = {.num_heads = heads.size,
                .scale = 1 / std::sqrt(static_cast<float>(query_dim)),
                .value_dim = options.latent_dim,
                .first_position = options.drafts ? 1 : 0};
  to_values_ = {weights.GroupMatrices(expansion, rows_of(options.key_dim, options.value_dim),
                                      options.latent_dim),
                heads.size};
  const Slice values = heads * options.value_dim;
  if (options.gated) {
    gate_.emplace(weights.Matrices({{module + ".g_proj", values}}, source.hidden_size),
                  LinearOp{.norm = norm,
                           .result = LinearOp::Result::kGatedByOutput,
                           .activation = {Activation::Kind::kGlu}});
  }
  output_ = Linear::Output(source, module + ".o_proj", values);
}

void Mla::Forward(const Pass& pass, Activations input, Activations sum) const {
  const Activations low_rank = pass.Temporary(input.rows, low_rank_.rows(), FloatType::kF32);
  const Activations projected = pass.Temporary(latent_.rows());
  low_rank_.ForwardWith(latent_, pass, input, low_rank, projected);
  LatentAttentionOp attention = attention_;
  attention.batch = pass.batches.front();
  attention.tokens = cache_.Store(pass, store_, projected);
  if (indexer_) indexer_->Forward(pass, projected, cache_.cols(), low_rank, attention);
  attention.output = pass.Temporary(attention.num_heads * attention.value_dim);
  {
    const Arena::Scope scope(pass.workspace);
    attention.queries = to_latent_.Forward(pass, queries_.Forward(pass, low_rank));
    pass.Emit(attention);
  }
  const Activations values = to_values_.Forward(pass, attention.output);
  if (gate_) gate_->Forward(pass, input, values);
  output_.Forward(pass, values, sum);
}

void Mla::WriteCache(const Pass& pass, Activations input) const {
  const Activations projected = latent_.Forward(pass, input);
  cache_.Store(pass, store_, projected);
  if (indexer_) indexer_->keys.Forward(pass, projected, cache_.cols());
}

}  // namespace sluice
