// LinearOp for up to 16 tokens, whole in one kernel.

#include "kernels/cuda/linear.h"
#include "kernels/cuda/linear_result.cuh"
#include "kernels/cuda/tile_stream.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMaxTokens = 16;
constexpr int kSmallTiles = 2;  // For each block of the smaller product of a pair.

__host__ __device__ int TilesOf(const LinearOp& op) { return CeilDiv(op.weight.rows, kTileRows); }

template <class Format, int kTokenTiles>
__device__ void MultiplyRange(const LinearOp& op, TileRange range) {
  extern __shared__ uint4 shared[];
  const int tokens = op.input.rows;
  const int cols = op.weight.cols;
  const bool gated = op.result == LinearOp::Result::kGated;
  const auto tiles = [&](int i) { return StreamedTile{op.weight, range.first + i, gated, 0}; };
  float* partials = reinterpret_cast<float*>(shared) + StagedInputs::Bytes(tokens, cols) / 4;
  TileStream<Format, kTokenTiles, decltype(tiles)> stream(tiles, range.size, cols, tokens,
                                                          partials);
  stream.Begin();
  if (op.norm.scale != nullptr && blockIdx.x == 0) PrefetchFloats(op.norm.scale, cols);
  if (op.bias != nullptr && blockIdx.x == 0) PrefetchFloats(op.bias, op.weight.rows);
  AwaitEarlierKernels();
  LetNextKernelStart();
  StagedInputs inputs(shared, tokens, cols);
  inputs.Fill<Format>(op.input.data, op.norm);
  __syncthreads();
  stream.Multiply(inputs);

  const int shift = gated ? 3 : 4;  // The outputs of a tile, as a power of two.
  for (int i = threadIdx.x; i < (range.size << shift) * tokens; i += kStreamThreads) {
    const int token = i / (range.size << shift);
    const int output = i - token * (range.size << shift);
    const int tile = output >> shift;
    const int col = (range.first << shift) + output;
    if (col >= op.output.cols) continue;
    const float inverse = op.norm.scale != nullptr ? inputs.InverseRms(token, op.norm) : 1;
    const auto result = [&](int row) {
      const float bias =
          op.bias != nullptr ? op.bias[RowOfTile(op.weight, range.first + tile, row, gated)] : 0;
      return stream.Sum(tile, token, row) * inverse + bias;
    };
    const int row = output - (tile << shift);
    WriteResult(op, token, col, gated ? Silu(result(row)) * result(row + 8) : result(row));
  }
}

template <class Format, int kTokenTiles>
__global__ void __launch_bounds__(kStreamThreads, 1)
    SkinnyLinear(const __grid_constant__ LinearPairOp op, int small_blocks) {
  const int block = blockIdx.x;
  if (block < small_blocks) {
    MultiplyRange<Bf16Format, kTokenTiles>(op.small, {TilesOf(op.small), block, small_blocks});
  } else {
    const int blocks = gridDim.x - small_blocks;
    MultiplyRange<Format, kTokenTiles>(op.large, {TilesOf(op.large), block - small_blocks, blocks});
  }
}

}  // namespace

bool IsSkinny(const LinearOp& op) {
  return op.input.rows <= kMaxTokens &&
         StagedInputs::Bytes(op.input.rows, op.input.cols) <= StagedInputs::kMaxBytes;
}

void RunSkinnyLinear(const Queue& queue, const LinearOp& op, const LinearOp* beside) {
  const int tokens = op.input.rows;
  const int small_blocks = beside != nullptr ? CeilDiv(TilesOf(*beside), kSmallTiles) : 0;
  const int processors = queue.num_multiprocessors;
  const int wanted = std::max(processors - small_blocks, CeilDiv(processors, 2));
  const int blocks = BlocksFor(TilesOf(op), wanted, tokens);
  const Grid grid{small_blocks + blocks, kStreamThreads,
                  StagedInputs::Bytes(tokens, op.input.cols) +
                      PartialBytes(std::max(CeilDiv(TilesOf(op), blocks), kSmallTiles), tokens)};
  WithFormat(op.weight.format, [&]<class Format>(Format) {
    Launch(queue, tokens <= 8 ? SkinnyLinear<Format, 1> : SkinnyLinear<Format, 2>, grid,
           LinearPairOp{op, beside != nullptr ? *beside : LinearOp{}}, small_blocks);
  });
}

}  // namespace sluice::cuda
