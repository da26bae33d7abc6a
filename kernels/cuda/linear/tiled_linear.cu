// LinearOp by our tiled product. The weight's columns are split until there are blocks for the
// whole GPU. A second kernel does what the product cannot: it adds partial sums, and makes rarer
// results.

#include <algorithm>
#include <climits>
#include <optional>

#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/linear/linear_result.cuh"
#include "kernels/cuda/linear/tiled_product.h"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMinSplitCols = 256;

int PaddedRows(const Weight& weight) { return CeilDiv(weight.rows, 8) * 8; }

// A thread takes one output.
__global__ void Finish(LinearOp op, const float* partials, int stride, int splits) {
  BeginKernel();
  const int col = blockIdx.x * kThreads + threadIdx.x;
  if (col >= op.output.cols) return;
  const auto total = [&](int row) {
    float sum = op.bias != nullptr ? op.bias[row] : 0;
#pragma unroll 8
    for (size_t split = 0; split < splits; ++split)
      sum += partials[(split * op.input.rows + blockIdx.y) * stride + row];
    return sum;
  };
  WriteResult(op, blockIdx.y, col, total(col),
              op.result == LinearOp::Result::kGated ? total(op.output.cols + col) : 0);
}

// Tries each size of tile and each number of splits, with a model of their cycles.
void DivideForSlabs(const Queue& queue, TiledProduct& product) {
  constexpr int kMostSplits = 16;
  constexpr double kBytesPerCycle = 28;  // From L2, for one multiprocessor.
  constexpr double kCyclesToAddUp = 3000;
  const Weight& weight = product.weight;
  const int blocks = queue.num_multiprocessors;
  double best = INFINITY;
  const int most = MostTileTokens(queue, weight);
  for (int tile = kMinTileTokens; tile <= most; tile += kMinTileTokens) {
    const int units = CeilDiv(product.num_tokens, tile) * CeilDiv(weight.rows, kSlabRows);
    const double bytes = kSlabRows * RowBytes(weight) + 2.0 * tile * weight.cols;
    const double unit = std::max(weight.cols / 8.0 * tile, bytes / kBytesPerCycle);
    const int rest = units % blocks;
    for (int splits = 1; splits <= std::min(rest > 0 ? blocks / rest : 1, kMostSplits); ++splits) {
      const double adding = kCyclesToAddUp + 2 * 4 * kSlabRows * tile / kBytesPerCycle;
      const double cycles =
          units / blocks * unit + (rest > 0 ? unit / splits : 0) + (splits > 1 ? adding : 0);
      if (cycles >= best) continue;
      best = cycles;
      product.tile_tokens = tile;
      product.splits = splits;
    }
  }
  product.num_tiles = CeilDiv(product.num_tokens, product.tile_tokens);
}

void DivideForWarps(const Queue& queue, TiledProduct& product) {
  const int most_splits = CeilDiv(product.weight.cols, kMinSplitCols);
  TileShape shape = TileShapeFor(queue, product.num_tokens);
  const auto count_blocks = [&] {
    return CeilDiv(product.num_tokens, shape.tokens) * CeilDiv(product.weight.rows, shape.rows);
  };
  // Few rows cannot fill the GPU with large tiles, however they are split.
  if (2 * count_blocks() * most_splits < shape.blocks) shape = TileShapeFor(queue, kMinTileTokens);
  product.tile_tokens = shape.tokens;
  product.num_tiles = CeilDiv(product.num_tokens, shape.tokens);
  product.splits = std::clamp(shape.blocks / count_blocks(), 1, most_splits);
}

// The form in which the product by slabs can write the op's output itself.
std::optional<TiledProduct::Output> DirectForm(const LinearOp& op) {
  using Output = TiledProduct::Output;
  const bool stores = op.result == LinearOp::Result::kStore;
  if (stores && op.output.type == FloatType::kF32) return Output::kF32;
  if (op.output.cols % 2 != 0) return std::nullopt;
  if (stores) return Output::kBF16;
  if (op.result == LinearOp::Result::kAdd) return Output::kAddF32;
  if (op.result == LinearOp::Result::kGated) return Output::kGated;
  return std::nullopt;
}

struct Buffers {
  Buffers(const Queue& queue, const LinearOp& op, Scratch& scratch) {
    const TileShape largest = TileShapeFor(queue, INT_MAX);
    const size_t tokens = op.input.rows;
    input = scratch.Take<Bf16>(tokens * ArrangedCols(op.input.cols));
    partials = scratch.Take<float>(PartialFloats(queue, op.weight.format, kMaxTileTokens));
    if (TakesSlabs(queue, op.weight.format) && DirectForm(op)) return;
    sums = scratch.Take<float>(std::max<size_t>(tokens * PaddedRows(op.weight),
                                                largest.blocks * largest.tokens * largest.rows));
  }

  Bf16* input;
  float* partials;
  float* sums = nullptr;
};

}  // namespace

size_t TiledLinearScratchBytes(const Queue& queue, const LinearOp& op) {
  Scratch scratch;
  [[maybe_unused]] const Buffers buffers(queue, op, scratch);
  return scratch.used();
}

void RunTiledLinear(const Queue& queue, const LinearOp& op, Scratch scratch) {
  const Buffers buffers(queue, op, scratch);
  TiledProduct product{
      .weight = op.weight,
      .input = PrepareTiledInput(queue, op.input, op.norm, op.weight.format, buffers.input),
      .output = buffers.sums,
      .output_cols = PaddedRows(op.weight),
      .activation = op.activation,
      .partials = buffers.partials,
      .num_tokens = op.input.rows};
  const bool by_slabs = TakesSlabs(queue, op.weight.format);
  (by_slabs ? DivideForSlabs : DivideForWarps)(queue, product);
  if (const auto form = DirectForm(op); form && by_slabs) {
    product.form = *form;
    product.output = op.output.data;
    product.output_cols = op.output.cols;
    product.bias = op.bias;
    return Run(queue, product);
  }
  Run(queue, product);
  Launch(queue, Finish, {dim3(CeilDiv(op.output.cols, kThreads), op.input.rows), kThreads}, op,
         buffers.sums, product.output_cols, by_slabs ? 1 : product.splits);
}

}  // namespace sluice::cuda
