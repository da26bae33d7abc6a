// LinearOp for a quantised weight and tens of tokens. The weight's columns are split until there
// are blocks for the whole GPU, and a second kernel adds the partial sums in a fixed order.

#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/linear.h"
#include "kernels/cuda/linear_result.cuh"
#include "kernels/cuda/tiled_product.h"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMinSplitCols = 256;

int WantedBlocks(const Queue& queue) { return 2 * queue.num_multiprocessors; }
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
  const float y = total(col);
  WriteResult(op, blockIdx.y, col,
              op.result == LinearOp::Result::kGated ? Silu(y) * total(op.output.cols + col) : y);
}

}  // namespace

size_t TiledLinearScratchBytes(const Queue& queue, const LinearOp& op) {
  const size_t unsplit =
      static_cast<size_t>(std::min(op.input.rows, kMaxTiledTokens)) * PaddedRows(op.weight);
  return std::max<size_t>(unsplit, WantedBlocks(queue) * 64 * RowsPerBlock(64)) * sizeof(float);
}

void RunTiledLinear(const Queue& queue, const LinearOp& op, Scratch scratch) {
  const int tokens = op.input.rows;
  // Few rows cannot fill the GPU with large tiles, however they are split.
  const int tile_tokens = tokens <= 32 || op.weight.rows < 8192 ? 32 : 64;
  const int num_tiles = CeilDiv(tokens, tile_tokens);
  const int blocks = num_tiles * CeilDiv(op.weight.rows, RowsPerBlock(tile_tokens));
  const int splits =
      std::clamp(WantedBlocks(queue) / blocks, 1, CeilDiv(op.weight.cols, kMinSplitCols));
  const int stride = PaddedRows(op.weight);
  float* partials = scratch.Take<float>(static_cast<size_t>(splits) * tokens * stride);
  Run(queue, TiledProduct{.weight = op.weight,
                          .tile_tokens = tile_tokens,
                          .num_tiles = num_tiles,
                          .input = op.input.data,
                          .output = partials,
                          .output_cols = stride,
                          .num_tokens = tokens,
                          .splits = splits});
  Launch(queue, Finish, {dim3(CeilDiv(op.output.cols, kThreads), tokens), kThreads}, op, partials,
         stride, splits);
}

}  // namespace sluice::cuda
