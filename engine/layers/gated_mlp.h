#pragma once

#include <optional>
#include <string>

#include "engine/layers/expert_group.h"

namespace sluice {

// Throws an Error if config.json names another activation.
void RequireSilu(const Config& config);

// down(silu(gate(x)) * up(x))
class GatedMlp : public Layer {
 public:
  GatedMlp(ModelSource& source, const std::string& module, RmsNorm norm, bool bias = false);

  void Forward(const Pass& pass, Activations residual, Activations sum) const override;

 private:
  LinearOp gate_up_;
  LinearOp down_;
  // In their place, if the weights do not stay on the device: an expert that every token chooses.
  std::optional<ExpertGroup> expert_;
  const ExpertChoice* choice_ = nullptr;
};

}  // namespace sluice
