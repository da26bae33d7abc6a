// LinearOp for up to 16 tokens, whole in one kernel.

#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/linear/linear_result.cuh"
#include "kernels/cuda/linear/tile_stream.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMaxTokens = 16;
constexpr int kSmallTiles = 2;  // For each block of the smaller product of a pair.

template <class Format, int kTokens>
__device__ void MultiplyShare(const LinearOp& op, TileShares shares, int block) {
  extern __shared__ uint4 shared[];
  const int tokens = kTokens == 1 ? 1 : op.input.rows;
  const int cols = op.weight.cols;
  const TileRange range{op.weight, block * shares.size, shares.SizeOf(block),
                        op.result == LinearOp::Result::kGated};
  StagedInputs inputs(shared, tokens, cols);
  RangeProduct<Format, kTokens> product(range, op.bias, tokens, inputs.end());
  if (op.norm.scale != nullptr && blockIdx.x == 0) PrefetchFloats(op.norm.scale, cols);
  AwaitEarlierKernels();
  LetNextKernelStart();
  inputs.Fill<Format, kTokens == 1>(op.input.data, op.norm);
  __syncthreads();
  product.Finish(inputs, op.norm, [&](int token, int col, float y, float up) {
    WriteResult(op, token, col, y, up);
  });
}

template <class Format, int kTokens>
__global__ void __launch_bounds__(kStreamThreads, 1)
    SkinnyLinear(const __grid_constant__ LinearPairOp op, TileShares large, TileShares small,
                 int small_blocks) {
  const int block = blockIdx.x;
  if (block >= small_blocks) {
    MultiplyShare<Format, kTokens>(op.large, large, block - small_blocks);
  } else {
    MultiplyShare<Bf16Format, kTokens>(op.small, small, block);
  }
}

int TilesOf(const LinearOp& op) { return CeilDiv(op.weight.rows, kTileRows); }

}  // namespace

bool IsSkinny(const LinearOp& op) {
  return op.input.rows <= kMaxTokens && !IsGgufFormat(op.weight.format) &&
         StagedInputs::Bytes(op.input.rows, op.input.cols) <= StagedInputs::kMaxBytes;
}

void RunSkinnyLinear(const Queue& queue, const LinearOp& op, const LinearOp* beside) {
  const int tokens = op.input.rows;
  const TileShares small{beside != nullptr ? TilesOf(*beside) : 0, kSmallTiles};
  const int processors = queue.num_multiprocessors;
  const int wanted = std::max(processors - small.blocks(), CeilDiv(processors, 2));
  const auto large = TileShares::Of(TilesOf(op), wanted, tokens);
  const Grid grid{small.blocks() + large.blocks(), kStreamThreads,
                  StagedInputs::Bytes(tokens, op.input.cols) +
                      PartialBytes(std::max(large.size, small.size), tokens)};
  WithFormat(op.weight.format, [&]<class Format>(Format) {
    Launch(queue,
           tokens == 1   ? SkinnyLinear<Format, 1>
           : tokens <= 8 ? SkinnyLinear<Format, 8>
                         : SkinnyLinear<Format, kMaxTokens>,
           grid, LinearPairOp{op, beside != nullptr ? *beside : LinearOp{}}, large, small,
           small.blocks());
  });
}

}  // namespace sluice::cuda
