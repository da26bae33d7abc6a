#pragma once

#include <string>

#include "engine/layers/layer.h"

namespace sluice {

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
