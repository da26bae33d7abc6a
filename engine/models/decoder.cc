#include "engine/models/decoder.h"

namespace sluice {

Activations Decoder::Forward(const Pass& pass, Activations residual) const {
  pass.Receive(residual);
  // Rank 0 adds to the residual and the others to zeros, so that their total is the next residual.
  // BF16 would round that too, so then all add to zeros.
  const bool in_place = leads_ && !pass.bf16_sums;
  const Activations sum =
      in_place ? residual : pass.Temporary(residual.rows, residual.cols, FloatType::kF32);
  if (!in_place) pass.Emit(ClearOp{sum});
  for (const std::unique_ptr<Layer>& layer : layers_) {
    const Arena::Scope one_layer(pass.workspace);
    layer->Forward(pass, residual, sum);
    pass.SumResults(sum, residual);
  }
  pass.Send(residual);
  return residual;
}

}  // namespace sluice
