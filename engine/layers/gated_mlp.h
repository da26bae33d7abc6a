#pragma once

#include <optional>
#include <string>

#include "engine/layers/expert_group.h"
#include "engine/layers/linear.h"

namespace sluice {

struct MlpOptions {
  int inner_size = 0;
  Activation activation;
  bool bias = false;
};

// down(activation(gate(x), up(x)))
class GatedMlp : public Layer {
 public:
  GatedMlp(ModelSource& source, const std::string& module, RmsNorm norm, const MlpOptions& options);

  void Forward(const Pass& pass, Activations input, Activations sum) const override;
  // With another layer that reads the input as it is now, too.
  void ForwardBeside(const Layer& other, const Pass& pass, Activations input,
                     Activations sum) const;

 private:
  Linear gate_up_;
  Linear down_;
  // In their place, if the weights do not stay on the device: experts that every token chooses.
  std::optional<ExpertGroup> experts_;
  const ExpertChoice* choices_ = nullptr;
};

}  // namespace sluice
