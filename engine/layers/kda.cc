#include "engine/layers/kda.h"

#include <algorithm>

namespace sluice {
namespace {

const float* LoadALog(WeightLoader& weights, const std::string& name, Slice heads, bool padded) {
  const StoredTensor* stored = weights.checkpoint().Find(name);
  if (padded && stored != nullptr && stored->shape.size() == 1)
    heads.whole = static_cast<int>(std::clamp<int64_t>(stored->shape[0], heads.whole, INT32_MAX));
  return weights.Floats(name, {heads});
}

}  // namespace

Kda::Kda(ModelSource& source, const std::string& module, RmsNorm norm, const KdaOptions& options) {
  WeightLoader& weights = source.weights;
  const int dim = options.head_dim;
  const Slice heads = source.shard.Equal(options.num_heads, "linear-attention heads");
  const Slice channels = heads * dim;
  const auto of_qkv = [&](const std::string& kind) {
    return std::vector<Projection>{{module + ".q_" + kind, channels},
                                   {module + ".k_" + kind, channels},
                                   {module + ".v_" + kind, channels}};
  };
  qkv_ = Linear::Input(source, of_qkv("proj"), norm);
  betas_ = Linear::Input(source, {{module + ".b_proj", heads}}, norm);
  convolution_ = {source, of_qkv("conv1d")};
  forget_down_ = Linear::Input(source, {{module + ".f_a_proj", dim}}, norm);
  forget_up_ = Linear::Inner(source, {module + ".f_b_proj", channels}, dim);
  if (options.full_rank_gate) {
    gate_ = Linear::Input(source, {{module + ".g_proj", channels}}, norm);
  } else {
    gate_ = Linear::Input(source, {{module + ".g_a_proj", dim}}, norm);
    gate_up_ = Linear::Inner(source, {module + ".g_b_proj", channels}, dim);
  }
  scan_ = {.num_heads = heads.size,
           .head_dim = dim,
           .a_log = LoadALog(weights, module + ".A_log", heads, options.padded_a_log),
           .dt_bias = weights.Floats(module + ".dt_bias", {channels}),
           .lower_bound = options.lower_bound,
           .norm = NormStyle{norm.epsilon}.Load(source, module + ".o_norm", dim)};
  output_ = Linear::Output(source, module + ".o_proj", channels);
  state_ = source.caches.Claim(CacheKind::OfStates(), sizeof(float) * channels.size * dim);
}

void Kda::Forward(const Pass& pass, Activations input, Activations sum) const {
  KdaOp scan = scan_;
  scan.batch = pass.batches[state_.group];
  scan.states = pass.caches.At<float>(state_);
  scan.betas = pass.Kept(betas_.rows(), FloatType::kF32);
  scan.forget = pass.Kept(scan.width());
  scan.gates = pass.Temporary(gate_.rows());
  scan.output = pass.Temporary(scan.width());
  const Activations qkv = pass.Kept(qkv_.rows());
  const Activations forget = pass.Temporary(forget_down_.rows());

  gate_.ForwardWith(forget_down_, pass, input, scan.gates, forget);
  forget_up_.Forward(pass, forget, scan.forget);
  if (gate_up_) scan.gates = gate_up_->Forward(pass, scan.gates);
  qkv_.ForwardWith(betas_, pass, input, qkv, scan.betas);
  scan.qkv = convolution_.Forward(pass, qkv);
  pass.Emit(scan);
  output_.Forward(pass, scan.output, sum);
}

}  // namespace sluice
