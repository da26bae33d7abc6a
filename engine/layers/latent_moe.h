#pragma once

#include <optional>
#include <string>

#include "engine/layers/moe.h"

namespace sluice {

// Kimi's mixture, whose experts work on a narrower projection of the input. Their sum is normed and
// projected back. The router and the shared MLP read the whole width.
class LatentMoe : public Layer {
 public:
  LatentMoe(ModelSource& source, const std::string& module, RmsNorm norm,
            const MoeOptions& options);

  void Forward(const Pass& pass, Activations input, Activations sum) const override;

 private:
  Linear down_;
  Moe routed_;
  std::optional<Linear> up_;  // Only rank 0 has it.
  GatedMlp shared_;
};

}  // namespace sluice
