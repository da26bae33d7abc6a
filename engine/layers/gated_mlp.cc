#include "engine/layers/gated_mlp.h"

#include "common/error.h"

namespace sluice {

void RequireSilu(const Config& config) {
  const std::string activation = config.Text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    config.Refuse("hidden_act", fmt::format("is \"{}\", but must be silu", activation));
  }
}

GatedMlp::GatedMlp(ModelSource& source, const std::string& module, RmsNorm norm, bool bias) {
  RequireSilu(source.config);
  WeightLoader& weights = source.weights;
  const StoredExpert whole = FindExpert(
      weights.checkpoint(), module, {source.hidden_size, source.config.Size("intermediate_size")});
  const Cut inner = source.InnerCut(whole.down.front());
  if (source.offload == Offload::kMlps && !bias) {
    const std::array expert = {whole.Part(inner)};
    expert_.emplace(source, ExpertsOp{.norm = norm, .num_choices = 1}, expert, 1,
                    std::span<const StoredExpert>());
    choice_ = weights.Constant(std::vector{ExpertChoice{0, 1}});
    return;
  }
  const std::vector<Projection> gate_up = {{module + ".gate_proj", inner},
                                           {module + ".up_proj", inner}};
  gate_up_ = {.norm = norm,
              .weight = weights.Matrix(gate_up, source.hidden_size),
              .bias = bias ? weights.Biases(gate_up) : nullptr,
              .result = LinearOp::Result::kGated};
  down_ = source.Output(module + ".down_proj", inner, bias);
}

void GatedMlp::Forward(const Pass& pass, Activations residual, Activations sum) const {
  if (expert_) return expert_->Forward(pass, residual, choice_, /*choice_stride=*/0, sum);
  const Activations inner = pass.Temporary(down_.weight.cols);
  pass.Linear(gate_up_, residual, inner);
  pass.Linear(down_, inner, sum);
}

}  // namespace sluice
