#include "engine/layers/convolution.h"

namespace sluice {

Convolution::Convolution(ModelSource& source, const std::string& module,
                         const std::vector<Slice>& channels, bool bias) {
  op_.taps = source.weights.Floats(module + ".weight", channels, {1, kConvTaps});
  if (bias) op_.biases = source.weights.Floats(module + ".bias", channels);
  for (const Slice& part : channels) op_.output.cols += part.size;
  ClaimState(source);
}

Convolution::Convolution(ModelSource& source, const std::vector<Projection>& modules) {
  op_.taps = source.weights.StackedFloats(modules, {1, kConvTaps});
  for (const Projection& module : modules) op_.output.cols += module.rows.size;
  ClaimState(source);
}

void Convolution::ClaimState(ModelSource& source) {
  state_ =
      source.caches.Claim(CacheKind::OfStates(), sizeof(float) * (kConvTaps - 1) * op_.output.cols);
}

Activations Convolution::Forward(const Pass& pass, Activations input) const {
  ConvOp op = op_;
  op.batch = pass.batches[state_.group];
  op.input = input;
  op.states = pass.caches.At<float>(state_);
  op.output = pass.Kept(op_.output.cols);
  pass.Emit(op);
  return op.output;
}

}  // namespace sluice
