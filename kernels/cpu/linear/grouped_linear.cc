// The input is sorted by group, so that each group's product has rows of its own, and the output is
// sorted back.
#include <algorithm>

#include "kernels/cpu/linear/small_product.h"

namespace sluice::cpu {
namespace {

size_t FloatsOf(const Activations& rows) { return static_cast<size_t>(rows.rows) * rows.cols; }

}  // namespace

size_t ScratchBytes(const Cores& /*cores*/, const GroupedLinearOp& op) {
  return ArrayBytes<float>(FloatsOf(op.input)) + ArrayBytes<float>(FloatsOf(op.output));
}

void Run(const Cores& cores, const GroupedLinearOp& op, std::byte* scratch) {
  const int tokens = op.input.rows;
  const size_t cols = op.weight.cols;
  const size_t rows = op.weight.rows;
  auto* inputs = TakeArray<float>(scratch, FloatsOf(op.input));
  auto* outputs = TakeArray<float>(scratch, FloatsOf(op.output));
  cores.pool.For(tokens, [&](int token, int /*thread*/) {
    for (int group = 0; group < op.groups; ++group)
      std::copy_n(RowOf(op.input, token) + group * cols, cols,
                  inputs + (group * tokens + token) * cols);
  });
  const int pieces = SmallProduct::NumPieces(op.weight);
  cores.pool.For(op.groups * pieces, [&](int task, int /*thread*/) {
    const int group = task / pieces;
    for (int first = 0; first < tokens; first += SmallProduct::kMaxTokens) {
      const size_t at = group * tokens + first;
      SmallProduct{op.WeightOf(group), inputs + at * cols,
                   std::min(tokens - first, SmallProduct::kMaxTokens), outputs + at * rows}
          .RunPiece(cores.kernels, task % pieces);
    }
  });
  cores.pool.For(tokens, [&](int token, int /*thread*/) {
    for (int group = 0; group < op.groups; ++group)
      std::copy_n(outputs + (group * tokens + token) * rows, rows,
                  RowOf(op.output, token) + group * rows);
  });
}

}  // namespace sluice::cpu
