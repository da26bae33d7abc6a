#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/layers/expert_group.h"
#include "engine/layers/gated_mlp.h"
#include "engine/layers/linear.h"

namespace sluice {

struct MoeOptions {
  RouteOp routing;  // Without its logits and its choices.
  int inner_size = 0;
  int shared_inner_size = 0;
  int latent_size = 0;  // Of the experts' input and output, if it is not the residual's.
  Activation activation;
  std::optional<RmsNorm> router_norm;  // If it is not the experts'.
  bool router_bias = false;
  // Modules under the layer's.
  const char* router = "gate";
  const char* experts = "experts";
  const char* shared_router = "shared_expert_gate";
  const char* shared_expert = "shared_expert";
  decltype(&FindExperts) find_experts = FindExperts;
};

// A mixture of gated MLPs, of which a router chooses a few for each token.
class Moe : public Layer {
 public:
  Moe(ModelSource& source, const std::string& module, RmsNorm norm, const MoeOptions& options);

  void Forward(const Pass& pass, Activations input, Activations sum) const override;
  // With a latent size. The router reads `routed`.
  void Forward(const Pass& pass, Activations routed, Activations input, Activations sum) const;

 private:
  Linear router_;
  RouteOp route_;
  // Each takes the next of a token's choices. There is one, unless the shared expert differs from
  // the others in size or format.
  std::vector<ExpertGroup> groups_;
};

// A mixture beside a shared MLP, which no router weighs. The options' shared expert is that MLP.
class MoeBesideMlp : public Layer {
 public:
  MoeBesideMlp(ModelSource& source, const std::string& module, RmsNorm norm,
               const MoeOptions& options)
      : routed_(source, module, norm, options),
        shared_(source, module + "." + options.shared_expert, norm,
                {options.shared_inner_size, options.activation}) {}

  void Forward(const Pass& pass, Activations input, Activations sum) const override {
    shared_.ForwardBeside(routed_, pass, input, sum);
  }

 private:
  Moe routed_;
  GatedMlp shared_;
};

}  // namespace sluice
