// LinearOp for up to 16 tokens, whole in one kernel.

#include "kernels/cuda/linear.h"
#include "kernels/cuda/linear_result.cuh"
#include "kernels/cuda/tile_stream.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMaxFusedTokens = 2;
constexpr size_t kMaxFusedBytes = 40 << 10;
// Shifts each token's row to other banks.
constexpr int kStagePadding = 32;

size_t StageBytes(const LinearOp& op) {
  return op.input.rows * (op.input.cols + kStagePadding) * sizeof(Bf16);
}

// `upper` and `lower` are a token's products with this lane's two weight rows.
__device__ void Finish(const LinearOp& op, int token, int2 rows, float upper, float lower) {
  const bool has_lower = rows.y < op.weight.rows;
  if (rows.x >= op.output.cols) return;
  if (op.bias != nullptr) {
    upper += op.bias[rows.x];
    if (has_lower) lower += op.bias[rows.y];
  }
  if (op.result == LinearOp::Result::kGated) {
    WriteResult(op, token, rows.x, Silu(upper) * lower);
  } else {
    WriteResult(op, token, rows.x, upper);
    if (has_lower) WriteResult(op, token, rows.y, lower);
  }
}

template <class Format, int kTokenTiles>
__global__ void __launch_bounds__(kStreamThreads, Format::kPieces* kTokenTiles == 1 ? 3 : 2)
    SkinnyLinear(LinearOp op, int splits) {
  extern __shared__ uint4 shared[];
  __shared__ StagedNorm norms[kMaxFusedTokens];
  LetNextKernelStart();
  const int cols = op.weight.cols;
  const bool normed = op.norm.scale != nullptr;
  const int2 rows = RowsOfTile(op.weight, (blockIdx.x * kStreamWarps + Warp()) / splits,
                               op.result == LinearOp::Result::kGated);
  if (normed && blockIdx.x == 0) PrefetchFloats(op.norm.scale, cols);
  TileStream<Format> stream(op.weight, rows, Warp() % splits, splits);
  AwaitEarlierKernels();

  Bf16* x = static_cast<Bf16*>(normed ? shared : op.input.data);
  const int stride = cols + (normed ? kStagePadding : 0);
  if (normed) {
    for (int token = 0; token < op.input.rows; ++token) {
      norms[token].Stage(static_cast<const float*>(op.input.data) + token * cols, cols, op.norm,
                         x + token * stride);
    }
    __syncthreads();
  }
  const Bf16* inputs[kTokenTiles];
#pragma unroll
  for (int j = 0; j < kTokenTiles; ++j) {
    const int token = 8 * j + Lane() / 4;
    inputs[j] = token < op.input.rows ? x + token * stride : nullptr;
  }
  float4 sums[kTokenTiles] = {};
  stream.Multiply(inputs, sums);
  if (!SumOverWarps<kStreamWarps>(sums, splits)) return;

#pragma unroll
  for (int i = 0; i < 2 * kTokenTiles; ++i) {
    const int token = i / 2 * 8 + Lane() % 4 * 2 + i % 2;
    if (token >= op.input.rows) continue;
    const float4 y = sums[i / 2] * (normed ? norms[token].Inverse(cols, op.norm) : 1);
    Finish(op, token, rows, i % 2 ? y.y : y.x, i % 2 ? y.w : y.z);
  }
}

}  // namespace

bool SkinnyLinearFusesNorm(const LinearOp& op) {
  return op.input.rows <= kMaxFusedTokens && StageBytes(op) <= kMaxFusedBytes;
}

void RunSkinnyLinear(const Queue& queue, const LinearOp& op) {
  const int tiles = CeilDiv(op.weight.rows, kTileRows);
  const int splits = SplitsFor(queue, tiles);
  const Grid grid{CeilDiv(tiles * splits, kStreamWarps), kStreamThreads,
                  op.norm.scale != nullptr ? StageBytes(op) : 0};
  WithFormat(op.weight.format, [&]<class Format>(Format) {
    Launch(queue, op.input.rows <= 8 ? SkinnyLinear<Format, 1> : SkinnyLinear<Format, 2>, grid, op,
           splits);
  });
}

}  // namespace sluice::cuda
