#pragma once

#include <string>

#include "engine/layers/layer.h"

namespace sluice {

// Throws an Error if config.json names another activation.
void RequireSilu(const Config& config);

// down(silu(gate(x)) * up(x))
class GatedMlp : public Layer {
 public:
  GatedMlp(ModelSource& source, const std::string& module, RmsNorm norm, bool bias = false);

  void Forward(const Pass& pass, Activations residual) const override;

 private:
  LinearOp gate_up_;
  LinearOp down_;
};

}  // namespace sluice
