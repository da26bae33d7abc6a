#pragma once

#include <optional>
#include <string>

#include "engine/layers/expert_group.h"

namespace sluice {

// Throws an Error if config.json names another activation.
void RequireSilu(const Config& config, std::string_view key = "hidden_act");

// down(silu(gate(x)) * up(x))
class GatedMlp : public Layer {
 public:
  GatedMlp(ModelSource& source, const std::string& module, RmsNorm norm, bool bias = false,
           const char* inner_size_key = "intermediate_size");

  void Forward(const Pass& pass, Activations residual, Activations sum) const override;
  // With another layer that reads the residual as it is now, too.
  void ForwardBeside(const Layer& other, const Pass& pass, Activations residual,
                     Activations sum) const;

 private:
  LinearOp gate_up_;
  LinearOp down_;
  // In their place, if the weights do not stay on the device: an expert that every token chooses.
  std::optional<ExpertGroup> expert_;
  const ExpertChoice* choice_ = nullptr;
};

}  // namespace sluice
