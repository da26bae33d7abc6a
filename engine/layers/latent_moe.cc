#include "engine/layers/latent_moe.h"

namespace sluice {
namespace {

// Experts always norm their input. Beside this epsilon any mean square rounds away, and the scale
// undoes its root, so this norm changes nothing.
RmsNorm IdentityNorm(ModelSource& source, int size) {
  return {source.weights.Constant(std::vector(size, 0x1p30F)), 0x1p60F};
}

MoeOptions WithRouterNorm(MoeOptions options, RmsNorm norm) {
  options.router_norm = norm;
  return options;
}

}  // namespace

LatentMoe::LatentMoe(ModelSource& source, const std::string& module, RmsNorm norm,
                     const MoeOptions& options)
    : down_(Linear::Input(source, {{module + ".routed_expert_down_proj", options.latent_size}},
                          norm)),
      routed_(source, module, IdentityNorm(source, options.latent_size),
              WithRouterNorm(options, norm)),
      shared_(source, module + "." + options.shared_expert, norm,
              {options.shared_inner_size, options.activation}) {
  if (source.shard.rank > 0) return;
  const RmsNorm of_sum =
      NormStyle{norm.epsilon}.Load(source, module + ".routed_expert_norm", options.latent_size);
  up_.emplace(source.weights.Matrices({{module + ".routed_expert_up_proj", source.hidden_size}},
                                      options.latent_size),
              LinearOp{.norm = of_sum, .result = LinearOp::Result::kAdd});
}

void LatentMoe::Forward(const Pass& pass, Activations input, Activations sum) const {
  const Activations latent = pass.Temporary(input.rows, down_.rows(), FloatType::kF32);
  const Activations mixed = pass.Temporary(input.rows, down_.rows(), FloatType::kF32);
  down_.Forward(pass, input, latent);
  pass.Emit(ClearOp{mixed});
  routed_.Forward(pass, input, latent, mixed);
  shared_.Forward(pass, input, sum);
  pass.SumOverRanks(mixed);
  if (up_) up_->Forward(pass, mixed, sum);
}

}  // namespace sluice
