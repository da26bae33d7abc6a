#pragma once

#include <string>
#include <vector>

#include "engine/layers/linear.h"

namespace sluice {

// The short causal convolution before a scan.
class Convolution {
 public:
  Convolution() = default;
  // `channels` are this rank's.
  Convolution(ModelSource& source, const std::string& module, const std::vector<Slice>& channels,
              bool bias);
  // Of several modules side by side, with no bias.
  Convolution(ModelSource& source, const std::vector<Projection>& modules);

  // Of the input's first columns.
  Activations Forward(const Pass& pass, Activations input) const;

 private:
  void ClaimState(ModelSource& source);

  ConvOp op_;
  CachePart state_;
};

}  // namespace sluice
