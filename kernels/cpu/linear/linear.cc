#include <algorithm>

#include "kernels/cpu/cpu_ops.h"

namespace sluice::cpu {
namespace {

size_t InputFloats(const LinearOp& op) {
  return static_cast<size_t>(op.input.rows) * op.input.cols;
}

size_t PanelFloats(const Cores& cores, const LinearOp& op) {
  return static_cast<size_t>(RoundUp(op.input.rows, cores.kernels.panel_width)) * op.input.cols;
}

// The input, normed and arranged for the weight.
const float* PrepareInput(const Cores& cores, const LinearOp& op, float* prepared) {
  const bool has_norm = op.norm.scale != nullptr;
  const ProductKernels& products = cores.kernels.ProductsOf(op.weight, op.input.rows);
  const bool arranges = products.rounds_input || IsArranged(op.weight.format);
  if (!has_norm && !arranges) return RowOf(op.input, 0);
  cores.pool.For(op.input.rows, [&](size_t row, int /*thread*/) {
    const float* from = RowOf(op.input, row);
    float* to = prepared + row * op.input.cols;
    if (has_norm) cores.kernels.normalize(from, op.input.cols, op.norm, to);
    if (arranges) products.arrange(has_norm ? to : from, op.input.cols, op.weight.format, to);
  });
  return prepared;
}

void PackPanels(const Cores& cores, const LinearOp& op, const float* input, float* panels) {
  constexpr int kTaskCols = 256;
  const ProductKernels& products = cores.kernels.ProductsOf(op.weight, op.input.rows);
  const int width = products.panel_width;
  const size_t cols = op.input.cols;
  const int strips = CeilDiv(op.input.cols, kTaskCols);
  cores.pool.For(CeilDiv(op.input.rows, width) * strips, [&](int task, int /*thread*/) {
    const int token = task / strips * width;
    const int col = task % strips * kTaskCols;
    products.pack_panel(op.weight.format, input + token * cols, cols,
                        std::min(width, op.input.rows - token), col,
                        std::min(kTaskCols, op.input.cols - col), panels + token * cols);
  });
}

struct BlockShape {
  int rows;
  int tokens;
};

// A task reads some microseconds' worth of weights, which is also the most that a loop's last
// thread keeps the others waiting.
BlockShape ShapeForRows(const Cores& cores, const LinearOp& op, int part_rows) {
  constexpr size_t kTaskBytes = 96 << 10;
  const size_t bytes = op.weight.rows * RowBytes(op.weight);
  const int tasks =
      std::max(static_cast<int>(bytes / kTaskBytes), cores.pool.size() * kTasksPerThread);
  return {.rows = std::clamp(part_rows / tasks, 1, LinearBlock::kMaxRows), .tokens = op.input.rows};
}

// The largest blocks that make enough tasks. Fewer tokens mean that weights are widened more often,
// and fewer rows that panels are fetched more often.
BlockShape ShapeForPanels(const Cores& cores, const LinearOp& op) {
  const ProductKernels& products = cores.kernels.ProductsOf(op.weight, op.input.rows);
  BlockShape shape = {.rows = LinearBlock::kMaxRows, .tokens = LinearBlock::kMaxTokens};
  const auto too_few = [&] {
    return CeilDiv(op.output.cols, shape.rows) * CeilDiv(op.input.rows, shape.tokens) <
           cores.pool.size() * kTasksPerThread;
  };
  while (too_few() && shape.tokens > 64) shape.tokens /= 2;
  while (too_few() && shape.rows > products.tile_rows) shape.rows /= 2;
  const int even_tokens = CeilDiv(op.input.rows, CeilDiv(op.input.rows, shape.tokens));
  shape.tokens = RoundUp(even_tokens, products.panel_width);
  return shape;
}

// Covers the first `rows` outputs. Consecutive tasks take consecutive rows, so a thread's streams
// run on from task to task.
void Multiply(const Cores& cores, const LinearOp& op, const float* input, int rows,
              BlockShape shape, void (*kernel)(const LinearOp&, const LinearBlock&)) {
  const int row_blocks = CeilDiv(rows, shape.rows);
  // By value: each reference would be one more cache line for the other cores to wait for.
  cores.pool.For(row_blocks * CeilDiv(op.input.rows, shape.tokens), [=](int task, int /*thread*/) {
    const int row = task % row_blocks * shape.rows;
    const int token = task / row_blocks * shape.tokens;
    kernel(op, {.input = input,
                .first_row = row,
                .rows = std::min(shape.rows, rows - row),
                .first_token = token,
                .tokens = std::min(shape.tokens, op.input.rows - token)});
  });
}

}  // namespace

size_t ScratchBytes(const Cores& cores, const LinearOp& op) {
  return ArrayBytes<float>(InputFloats(op)) + ArrayBytes<float>(PanelFloats(cores, op));
}

void Run(const Cores& cores, const LinearOp& op, std::byte* scratch) {
  if (op.input.rows == 0) return;
  const float* input = PrepareInput(cores, op, TakeArray<float>(scratch, InputFloats(op)));
  const ProductKernels& products = cores.kernels.ProductsOf(op.weight, op.input.rows);
  if (op.input.rows > products.most_row_tokens) {
    auto* panels = TakeArray<float>(scratch, PanelFloats(cores, op));
    PackPanels(cores, op, input, panels);
    Multiply(cores, op, panels, op.output.cols, ShapeForPanels(cores, op),
             products.multiply_panels);
  } else {
    const int part_rows = CeilDiv(op.output.cols, kDotRows);
    Multiply(cores, op, input, part_rows, ShapeForRows(cores, op, part_rows),
             products.multiply_rows);
  }
}

}  // namespace sluice::cpu
