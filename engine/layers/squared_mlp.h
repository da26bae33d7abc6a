#pragma once

#include <string>

#include "engine/layers/layer.h"

namespace sluice {

// down(max(up(x), 0)^2)
class SquaredMlp : public Layer {
 public:
  SquaredMlp(ModelSource& source, const std::string& module, RmsNorm norm, bool bias);

  void Forward(const Pass& pass, Activations residual, Activations sum) const override;

 private:
  LinearOp up_;
  LinearOp down_;
};

}  // namespace sluice
