// The simple ops that each fused op stands for, and that a back end may run in its place.
#pragma once

#include <algorithm>
#include <concepts>

#include "kernels/ops/ops.h"

namespace sluice {

void ForEachSimpleOp(const LinearPairOp& op, auto visit) {
  visit(op.large);
  visit(op.small);
}

void ForEachSimpleOp(const MixedLinearOp& op, auto visit) {
  const bool gated = op.whole.result == LinearOp::Result::kGated;
  int first_row = 0;
  for (const Weight& matrix : op.matrices) {
    LinearOp part = op.whole;
    part.weight = matrix;
    if (part.bias != nullptr) part.bias += first_row;
    if (gated) {
      part.result = first_row == 0 ? LinearOp::Result::kStore : LinearOp::Result::kGatedByOutput;
    } else {
      part.output = {op.temporary, part.output.type, part.output.rows, matrix.rows};
    }
    visit(part);
    if (!gated) visit(CopyOp{part.output, op.whole.output, first_row});
    first_row += matrix.rows;
  }
  if (op.small.weight.rows > 0) visit(op.small);
}

void ForEachSimpleOp(const RoutedExpertsOp& op, auto visit) {
  const bool shares = op.shared.num_choices > 0;
  visit(op.route);
  if (shares && op.shared.input.data != op.experts.input.data)
    visit(CopyOp{op.experts.input, op.shared.input});
  visit(op.experts);
  if (shares) visit(op.shared);
}

template <class Op>
concept Fused = std::same_as<Op, LinearPairOp> || std::same_as<Op, MixedLinearOp> ||
                std::same_as<Op, RoutedExpertsOp>;

// The largest of size_of(each simple op).
size_t LargestOverSimpleOps(const Fused auto& op, auto size_of) {
  size_t largest = 0;
  ForEachSimpleOp(op, [&](const auto& simple) { largest = std::max(largest, size_of(simple)); });
  return largest;
}

}  // namespace sluice
