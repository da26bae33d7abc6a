#include "engine/models/hyper_decoder.h"

#include <utility>

namespace sluice {
namespace {

using Join = HyperConnectionOp::Join;

// Emits a pass's connections in turn.
class Connector {
 public:
  Connector(const Pass& pass, Activations streams, Activations branch)
      : pass_(pass),
        streams_(streams),
        branch_(branch),
        input_(pass.Temporary(branch.rows, branch.cols, FloatType::kF32)),
        coefficients_(
            pass.workspace.Take<float>(size_t{HyperConnectionOp::kCoefficients} * streams.rows)) {}

  // Returns the next layer's input, unless the op has no mixes.
  Activations Emit(HyperConnectionOp op) {
    op.streams = streams_;
    op.join = std::exchange(join_, Join::kMix);
    op.branch = branch_;
    op.coefficients = coefficients_;
    if (op.num_mixes > 0) op.output = input_;
    pass_.Emit(op);
    return op.output;
  }

 private:
  const Pass& pass_;
  Activations streams_;
  Activations branch_;
  Activations input_;
  float* coefficients_;
  Join join_ = Join::kAdd;
};

}  // namespace

HyperConnectionOp HyperDecoder::LoadConnection(ModelSource& source, HyperConnectionOp op,
                                               const std::string& prefix) {
  WeightLoader& weights = source.weights;
  op.projection = weights.Floats(prefix + "fn", {op.num_mixes},
                                 {HyperConnectionOp::kStreams * source.hidden_size});
  op.scales = weights.Floats(prefix + "scale", {op.num_mixes == HyperConnectionOp::kMixes ? 3 : 1});
  op.biases = weights.Floats(prefix + "base", {op.num_mixes});
  return op;
}

Activations HyperDecoder::Forward(const Pass& pass, Activations embedded) const {
  const int cols = HyperConnectionOp::kStreams * embedded.cols;
  const Activations streams = pass.Kept(cols, FloatType::kF32);
  pass.Receive(streams);
  pass.Emit(ClearOp{pass.stage.is_first() ? streams : embedded});
  Advance(pass, streams, embedded);
  pass.Send(streams);
  return ends_in_streams_ || !pass.stage.is_last() ? streams : Merge(pass, streams);
}

Activations HyperDecoder::ForHead(const Pass& pass, Activations rows) const {
  return ends_in_streams_ ? Merge(pass, rows) : rows;
}

void HyperDecoder::Advance(const Pass& pass, Activations streams, Activations added) const {
  const Arena::Scope scope(pass.workspace);
  Connector connector(pass, streams, added);
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Activations input = connector.Emit(connections_[i]);
    const Arena::Scope one_layer(pass.workspace);
    layers_[i]->Forward(pass, input, added);
    pass.SumResults(added, added);
  }
  connector.Emit({});
}

Activations HyperDecoder::FirstInput(const Pass& pass, Activations streams,
                                     Activations added) const {
  return Connector(pass, streams, added).Emit(connections_.front());
}

Activations HyperDecoder::Merge(const Pass& pass, Activations streams) const {
  HyperConnectionOp merge = merge_;
  merge.streams = streams;
  merge.output = pass.Kept(merge.hidden_size(), FloatType::kF32);
  pass.Emit(merge);
  return merge.output;
}

}  // namespace sluice
