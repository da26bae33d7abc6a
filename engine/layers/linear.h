#pragma once

#include <vector>

#include "engine/layers/layer.h"

namespace sluice {

// A LinearOp whose rows may be several matrices, as when q, k and v differ in format. Gated ones
// are the gate and the up.
class Linear {
 public:
  Linear() = default;
  // `op` has all but the weight, the input and the output.
  Linear(std::vector<Weight> matrices, const LinearOp& op)
      : matrices_(std::move(matrices)), op_(op) {}

  // Stores the `projections` of the residual stream, side by side.
  static Linear Input(ModelSource& source, const std::vector<Projection>& projections, RmsNorm norm,
                      bool bias = false);
  // Stores a projection of `cols` other numbers, which are FP32 if they are to be normed.
  static Linear Inner(ModelSource& source, const Projection& projection, int cols,
                      RmsNorm norm = {});
  // Projects this rank's columns, and adds to the residual stream. One rank has the bias.
  static Linear Output(ModelSource& source, const std::string& module, Slice cols,
                       bool bias = false);

  const RmsNorm& norm() const { return op_.norm; }
  const std::vector<Weight>& matrices() const { return matrices_; }
  int rows() const;
  int cols() const { return matrices_.front().cols; }

  void Forward(const Pass& pass, Activations input, Activations output) const;
  // Into new native rows.
  Activations Forward(const Pass& pass, Activations input) const;
  // With a small one that has the same norm, and may share its kernel.
  void ForwardWith(const Linear& small, const Pass& pass, Activations input, Activations output,
                   Activations small_output) const;

 private:
  LinearOp Bind(const Pass& pass, Activations input, Activations output) const;
  void Emit(const Pass& pass, Activations input, Activations output, const LinearOp& small) const;

  std::vector<Weight> matrices_;
  LinearOp op_;
};

// This rank's part of an MLP's inner units, cut so that `down` stays packed if it can.
Slice InnerSlice(const Shard& shard, const StoredLinear& down);

}  // namespace sluice
