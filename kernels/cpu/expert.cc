#include "kernels/cpu/expert.h"

#include <algorithm>

#include "kernels/cpu/cpu_ops.h"

namespace sluice::cpu {
namespace {

// Computes a share of op.output, where input_of(token) is a row of the input. Every share arranges
// the input for itself, which costs less than to make all threads meet once more.
template <class InputOf>
void Project(const SimdKernels& kernels, const LinearOp& op, const InputOf& input_of,
             OutputShare share, std::byte* scratch) {
  const int tokens = op.output.rows;
  const int cols = op.weight.cols;
  const bool in_panels = UsesPanels(kernels, tokens);
  const int rows = in_panels ? op.output.cols : CeilDiv(op.output.cols, kDotRows);
  const int share_rows = RoundUp(CeilDiv(rows, share.count), in_panels ? kernels.tile_rows : 1);
  const int begin = share.index * share_rows;
  const int end = std::min(begin + share_rows, rows);
  if (begin >= end) return;

  auto* arranged = TakeArray<float>(scratch, ExpertJob::kMaxTokens * cols);
  auto* panels = TakeArray<float>(scratch, ExpertJob::kMaxTokens * cols);
  const int step = in_panels ? kernels.panel_width : tokens;
  for (int first = 0; first < tokens; first += step) {
    const int count = std::min(step, tokens - first);
    for (int i = 0; i < count; ++i) {
      kernels.arrange(input_of(first + i), cols, op.weight.format, arranged + i * cols);
    }
    if (in_panels) kernels.pack_panel(arranged, cols, count, cols, panels + first * cols);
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

}  // namespace

size_t ExpertJob::ScratchBytes(const Weight& gate_up, const Weight& down) {
  return 2 * ArrayBytes<float>(kMaxTokens * std::max(gate_up.cols, down.cols));
}

void ExpertJob::ComputeHidden(const SimdKernels& kernels, OutputShare share,
                              std::byte* scratch) const {
  LinearOp op = {.weight = gate_up,
                 .result = LinearOp::Result::kGated,
                 .output = {.data = hidden, .rows = tokens, .cols = down.cols}};
  op.weight.data = record;
  Project(kernels, op, [&](int token) { return inputs[token]; }, share, scratch);
}

void ExpertJob::ComputeOutputs(const SimdKernels& kernels, OutputShare share,
                               std::byte* scratch) const {
  LinearOp op = {.weight = down, .output = {.data = outputs, .rows = tokens, .cols = down.rows}};
  op.weight.data = record + WeightBytes(gate_up);
  Project(kernels, op, [&](int token) { return hidden + token * down.cols; }, share, scratch);
}

}  // namespace sluice::cpu
