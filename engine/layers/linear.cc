#include "engine/layers/linear.h"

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

LinearOp Linear::Bind(const Pass& pass, size_t matrix, Activations input,
                      Activations output) const {
  LinearOp op = op_;
  op.input = input;
  op.weight = matrices_[matrix];
  op.output = output;
  op.fp8_rows = pass.fp8_rows;
  return op;
}

void Linear::Forward(const Pass& pass, Activations input, Activations output) const {
  if (matrices_.size() == 1) return pass.Emit(Bind(pass, 0, input, output));
  const bool gated = op_.result == LinearOp::Result::kGated;
  int first_row = 0;
  for (size_t i = 0; i < matrices_.size(); first_row += matrices_[i++].rows) {
    const Arena::Scope scope(pass.workspace);
    LinearOp op =
        Bind(pass, i, input,
             gated ? output : pass.Temporary(output.rows, matrices_[i].rows, output.type));
    if (op.bias != nullptr) op.bias += first_row;
    if (gated) op.result = i == 0 ? LinearOp::Result::kStore : LinearOp::Result::kGatedByOutput;
    pass.Emit(op);
    if (!gated) pass.Emit(CopyOp{op.output, output, first_row});
  }
}

Activations Linear::Forward(const Pass& pass, Activations input) const {
  const Activations output = pass.Temporary(rows());
  Forward(pass, input, output);
  return output;
}

void Linear::ForwardWith(const Linear& small, const Pass& pass, Activations input,
                         Activations output, Activations small_output) const {
  if (matrices_.size() == 1 && small.matrices_.size() == 1)
    return pass.Emit(
        LinearPairOp{Bind(pass, 0, input, output), small.Bind(pass, 0, input, small_output)});
  Forward(pass, input, output);
  small.Forward(pass, input, small_output);
}

Slice InnerSlice(const Shard& shard, const StoredLinear& down) {
  return shard.Blocks(down.shape.cols, down.CanStayPacked() ? down.col_block() : 8,
                      "its MLPs or experts have an inner size of");
}

}  // namespace sluice
