#include "engine/layers/delta_net.h"

namespace sluice {
namespace {

struct Projections {
  std::vector<Projection> qkvz;
  std::vector<Projection> ba;
};

// Qwen3-Next has two matrices, in which each key head has its q, k, v and z, and its b and a.
Projections GroupedProjections(const std::string& module, const DeltaNetOp& op, Slice key_heads,
                               Slice heads) {
  const int ratio = heads.whole / key_heads.whole;
  const auto add = [&](std::vector<Projection>& to, const char* name, int stride, int offset,
                       Slice own, int size) {
    const int each = own.whole / key_heads.whole;
    for (int head = own.first; head < own.end(); ++head) {
      const int first = head / each * stride + offset + head % each * size;
      to.push_back({module + name, {key_heads.whole * stride, first, size}});
    }
  };
  Projections parts;
  const int stride = 2 * (op.key_dim + ratio * op.value_dim);
  for (const int offset : {0, op.key_dim})
    add(parts.qkvz, ".in_proj_qkvz", stride, offset, key_heads, op.key_dim);
  for (const int offset : {0, ratio * op.value_dim})
    add(parts.qkvz, ".in_proj_qkvz", stride, 2 * op.key_dim + offset, heads, op.value_dim);
  for (const int offset : {0, ratio}) add(parts.ba, ".in_proj_ba", 2 * ratio, offset, heads, 1);
  return parts;
}

}  // namespace

DeltaNet::DeltaNet(ModelSource& source, const std::string& module, RmsNorm norm,
                   const DeltaNetOp& all_heads)
    : delta_(all_heads) {
  WeightLoader& weights = source.weights;
  const int channels = delta_.channels();
  const Slice key_heads = source.shard.EqualOrShared(delta_.num_key_heads, "delta-net key heads");
  const Slice heads = source.shard.Equal(delta_.num_value_heads, "delta-net value heads");
  if (key_heads.size % delta_.key_run != 0)
    throw Indivisible("its delta nets' {} key heads lie in runs of {}", key_heads.whole,
                      delta_.key_run);
  delta_.num_key_heads = key_heads.size;
  delta_.num_value_heads = heads.size;
  delta_.log_entries = source.delta_log_entries;
  const Slice keys = key_heads * delta_.key_dim;
  const Slice values = heads * delta_.value_dim;
  const std::vector qkv = {keys.In(channels, 0), keys.In(channels, keys.whole),
                           values.In(channels, 2 * keys.whole)};
  const std::string qkv_module = module + ".in_proj_qkv";
  const Projections projections =
      StoredLinear::Exists(weights.checkpoint(), module + ".in_proj_qkvz")
          ? GroupedProjections(module, delta_, key_heads, heads)
          : Projections{{{qkv_module, qkv[0]},
                         {qkv_module, qkv[1]},
                         {qkv_module, qkv[2]},
                         {module + ".in_proj_z", values}},
                        {{module + ".in_proj_b", heads}, {module + ".in_proj_a", heads}}};
  qkvz_ = Linear::Input(source, projections.qkvz, norm);
  ba_ = Linear::Input(source, projections.ba, norm);
  delta_.taps = weights.Floats(module + ".conv1d.weight", qkv, {1, kConvTaps});
  delta_.a_log = weights.Floats(module + ".A_log", {heads});
  delta_.dt_bias = weights.Floats(module + ".dt_bias", {heads});
  // Unlike the model's other norms, this one has no offset.
  delta_.norm = {weights.Floats(module + ".norm.weight", {delta_.value_dim}), norm.epsilon};
  output_ = Linear::Output(source, module + ".out_proj", values);
  state_ = source.caches.Claim(CacheKind::OfStates(),
                               sizeof(float) * heads.size * delta_.head_state_floats());
}

void DeltaNet::Forward(const Pass& pass, Activations input, Activations sum) const {
  DeltaNetOp delta = delta_;
  delta.batch = pass.batches[state_.group];
  delta.qkvz = pass.Kept(qkvz_.rows());
  delta.ba = pass.Kept(ba_.rows(), FloatType::kF32);
  delta.states = pass.caches.At<float>(state_);
  delta.output = pass.Temporary(output_.cols());

  qkvz_.ForwardWith(ba_, pass, input, delta.qkvz, delta.ba);
  pass.Emit(delta);
  output_.Forward(pass, delta.output, sum);
}

}  // namespace sluice
