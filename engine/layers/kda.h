#pragma once

#include <optional>
#include <string>

#include "engine/layers/convolution.h"
#include "engine/layers/linear.h"

namespace sluice {

struct KdaOptions {
  int num_heads = 0;
  int head_dim = 0;
  float lower_bound = 0;
  bool full_rank_gate = false;
  bool padded_a_log = false;  // Whether the checkpoint's may have more entries than heads.
};

// Kimi's delta attention.
class Kda : public Layer {
 public:
  Kda(ModelSource& source, const std::string& module, RmsNorm norm, const KdaOptions& options);

  void Forward(const Pass& pass, Activations input, Activations sum) const override;

 private:
  Linear qkv_;
  Linear betas_;
  Convolution convolution_;
  Linear forget_down_;
  Linear forget_up_;
  Linear gate_;
  std::optional<Linear> gate_up_;  // If the gate has a low rank.
  KdaOp scan_;
  Linear output_;
  CachePart state_;
};

}  // namespace sluice
