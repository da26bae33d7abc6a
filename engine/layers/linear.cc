#include "engine/layers/linear.h"

#include <algorithm>

namespace sluice {

Linear Linear::Input(ModelSource& source, const std::vector<Projection>& projections, RmsNorm norm,
                     bool bias) {
  std::vector<Weight> matrices = source.weights.Matrices(projections, source.hidden_size);
  return {std::move(matrices),
          {.norm = norm, .bias = bias ? source.weights.Biases(projections) : nullptr}};
}

Linear Linear::Inner(ModelSource& source, const Projection& projection, int cols, RmsNorm norm) {
  return {source.weights.Matrices({projection}, cols), {.norm = norm}};
}

Linear Linear::Output(ModelSource& source, const std::string& module, Slice cols, bool bias) {
  const std::vector<Projection> output = {{module, source.hidden_size}};
  std::vector<Weight> matrices = source.weights.Matrices(output, cols);
  return {std::move(matrices),
          {.bias = bias && source.shard.rank == 0 ? source.weights.Biases(output) : nullptr,
           .result = LinearOp::Result::kAdd}};
}

int Linear::rows() const {
  int rows = 0;
  for (const Weight& matrix : matrices_) rows += matrix.rows;
  return rows;
}

LinearOp Linear::Bind(const Pass& pass, Activations input, Activations output) const {
  LinearOp op = op_;
  op.input = input;
  op.weight = matrices_.front();
  op.output = output;
  op.fp8_rows = pass.fp8_rows;
  return op;
}

void Linear::Emit(const Pass& pass, Activations input, Activations output,
                  const LinearOp& small) const {
  const LinearOp op = Bind(pass, input, output);
  if (matrices_.size() == 1)
    return small.weight.rows > 0 ? pass.Emit(LinearPairOp{op, small}) : pass.Emit(op);
  const Arena::Scope scope(pass.workspace);
  const bool gated = op.result == LinearOp::Result::kGated;
  const int widest = gated ? 0 : std::ranges::max(matrices_, {}, &Weight::rows).rows;
  pass.Emit(
      MixedLinearOp{op, matrices_, pass.Temporary(output.rows, widest, output.type).data, small});
}

void Linear::Forward(const Pass& pass, Activations input, Activations output) const {
  Emit(pass, input, output, {});
}

Activations Linear::Forward(const Pass& pass, Activations input) const {
  const Activations output = pass.Temporary(rows());
  Forward(pass, input, output);
  return output;
}

void Linear::ForwardWith(const Linear& small, const Pass& pass, Activations input,
                         Activations output, Activations small_output) const {
  if (small.matrices_.size() == 1)
    return Emit(pass, input, output, small.Bind(pass, input, small_output));
  Forward(pass, input, output);
  small.Forward(pass, input, small_output);
}

Slice InnerSlice(const Shard& shard, const StoredLinear& down) {
  return shard.Blocks(down.shape.cols, down.CanStayPacked() ? down.col_block() : 8,
                      "its MLPs or experts have an inner size of");
}

}  // namespace sluice
