#pragma once

#include <string>

#include "engine/layers/layer.h"

namespace sluice {

// Qwen's gated delta net: linear attention, with a recurrent state in place of a KV cache.
class DeltaNet : public Layer {
 public:
  DeltaNet(ModelSource& source, const std::string& module, RmsNorm norm);

  void Forward(const Pass& pass, Activations residual, Activations sum) const override;

 private:
  LinearOp qkvz_;
  LinearOp ba_;  // Apart from qkvz_, as checkpoints quantise that and not this.
  DeltaNetOp delta_;
  LinearOp output_;
  size_t state_part_;
};

}  // namespace sluice
