#include "kernels/cpu/moe/expert.h"

#include <algorithm>

#include "kernels/cpu/cpu_ops.h"

namespace sluice::cpu {
namespace {

// Computes a share of op.output, where input_of(token) is a row of the input. Every share arranges
// the input for itself, which costs less than to make all threads meet once more.
template <class InputOf>
void Project(const SimdKernels& all_kernels, const LinearOp& op, const InputOf& input_of,
             OutputShare share, std::byte* scratch) {
  const int tokens = op.output.rows;
  const ProductKernels& kernels = all_kernels.ProductsOf(op.weight, tokens);
  const int cols = op.weight.cols;
  const bool in_panels = tokens > kernels.most_row_tokens;
  const int rows = in_panels ? op.output.cols : CeilDiv(op.output.cols, kDotRows);
  const int share_rows = RoundUp(CeilDiv(rows, share.count), in_panels ? kernels.tile_rows : 1);
  const int begin = share.index * share_rows;
  const int end = std::min(begin + share_rows, rows);
  if (begin >= end) return;

  auto* arranged = TakeArray<float>(scratch, tokens * cols);
  auto* panels = TakeArray<float>(scratch, RoundUp(tokens, kernels.panel_width) * cols);
  const int step = in_panels ? kernels.panel_width : tokens;
  for (int first = 0; first < tokens; first += step) {
    const int count = std::min(step, tokens - first);
    for (int i = 0; i < count; ++i) {
      kernels.arrange(input_of(first + i), cols, op.weight.format, arranged + i * cols);
    }
    if (in_panels)
      kernels.pack_panel(op.weight.format, arranged, cols, count, 0, cols, panels + first * cols);
  }
  const auto multiply = in_panels ? kernels.multiply_panels : kernels.multiply_rows;
  for (int row = begin; row < end; row += LinearBlock::kMaxRows) {
    multiply(op, {.input = in_panels ? panels : arranged,
                  .first_row = row,
                  .rows = std::min(LinearBlock::kMaxRows, end - row),
                  .first_token = 0,
                  .tokens = tokens});
  }
}

const float* BiasAt(const ExpertsOp& op, const std::byte* place) {
  return op.biased ? reinterpret_cast<const float*>(place) : nullptr;
}

}  // namespace

LinearOp GateUpOf(const ExpertsOp& op, const std::byte* record, int tokens, float* hidden) {
  return {.weight = op.gate_up.At(record),
          .bias = BiasAt(op, record + op.gate_up_bias_offset()),
          .result = op.is_split() ? LinearOp::Result::kStore : LinearOp::Result::kGated,
          .output = {.data = hidden, .rows = tokens, .cols = op.down.cols},
          .activation = op.activation};
}

LinearOp DownOf(const ExpertsOp& op, const std::byte* record, int tokens, float* outputs) {
  return {.weight = op.down.At(record + op.down_offset()),
          .bias = BiasAt(op, record + op.down_bias_offset()),
          .output = {.data = outputs, .rows = tokens, .cols = op.down.rows}};
}

size_t ExpertJob::ScratchBytes(const SimdKernels& kernels, const ExpertsOp& op) {
  const size_t tokens = RoundUp(std::min(op.input.rows, kMaxTokens), kernels.panel_width);
  return 2 * ArrayBytes<float>(tokens * std::max(op.gate_up.cols, op.down.cols));
}

void ExpertJob::ComputeHidden(const SimdKernels& kernels, OutputShare share,
                              std::byte* scratch) const {
  const auto input_of = [&](int token) { return inputs[token]; };
  LinearOp product = GateUpOf(*op, record, tokens, hidden);
  Project(kernels, product, input_of, share, scratch);
  if (!op->is_split()) return;
  product.weight = op->up.At(record + op->up_offset());
  if (op->biased) product.bias += op->down.cols;
  product.result = LinearOp::Result::kGatedByOutput;
  Project(kernels, product, input_of, share, scratch);
}

void ExpertJob::ComputeOutputs(const SimdKernels& kernels, OutputShare share,
                               std::byte* scratch) const {
  const auto input_of = [&](int token) { return hidden + token * op->down.cols; };
  Project(kernels, DownOf(*op, record, tokens, outputs), input_of, share, scratch);
}

}  // namespace sluice::cpu
