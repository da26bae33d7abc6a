#pragma once

#include <limits>
#include <string>

#include "engine/layers/convolution.h"

namespace sluice {

struct Mamba2Options {
  int num_heads = 0;
  int num_groups = 0;  // Of b and c.
  int head_dim = 0;
  int state_dim = 0;
  int norm_groups = 1;
  bool bias = false;  // Of both projections.
  bool conv_bias = true;
  const char* taps_key = "";
  double least_step = 0;
  double most_step = std::numeric_limits<double>::infinity();
};

class Mamba2 : public Layer {
 public:
  Mamba2(ModelSource& source, const std::string& module, RmsNorm norm,
         const Mamba2Options& options);

  void Forward(const Pass& pass, Activations residual, Activations sum) const override;

 private:
  void Normalize(const Pass& pass, Activations values) const;

  LinearOp xbcz_;
  LinearOp steps_;  // Apart, since they stay FP32.
  Convolution convolution_;
  Mamba2Op scan_;
  GroupNormOp gated_norm_;
  LinearOp output_;
  size_t state_part_;
};

}  // namespace sluice
