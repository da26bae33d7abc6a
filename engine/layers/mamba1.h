#pragma once

#include <string>

#include "engine/layers/convolution.h"

namespace sluice {

// Jamba's Mamba-1, which norms the step, b and c.
class Mamba1 : public Layer {
 public:
  Mamba1(ModelSource& source, const std::string& module, RmsNorm norm);

  void Forward(const Pass& pass, Activations residual, Activations sum) const override;

 private:
  LinearOp xz_;
  Convolution convolution_;
  // The two parts of x_proj.
  LinearOp narrow_steps_;
  LinearOp bc_;
  LinearOp steps_;
  Mamba1Op scan_;
  LinearOp output_;
  size_t state_part_;
};

}  // namespace sluice
