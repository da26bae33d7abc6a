// IndexOp. The pools' keys go straight from memory into tensor cores, and then a radix selection
// finds the token's k-th best score. Both are bound by L2 at long contexts. For few tokens, blocks
// share each one's pools, and a second kernel picks. Of many, a block takes one after another, so
// that their scores take little memory.

#include <algorithm>

#include "kernels/cuda/attention/rotation.cuh"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/select.cuh"

namespace sluice::cuda {
namespace {

constexpr int kScoreWarps = 8;
constexpr int kWarpPools = 32;
constexpr int kPickThreads = 1024;
// Of a query in shared memory. Two heads' reads of 64 bytes fall in different banks.
constexpr int kStride = IndexOp::kMaxDim + 32;
constexpr int kChunks = IndexOp::kMaxDim / 32;

__device__ int PoolsOf(const IndexOp& op, int row) {
  return (PositionOf(op.batch, row) + 1) / op.pool_tokens;
}

struct Queries {
  // Heads that the op lacks are zeros.
  __device__ void Fill(const IndexOp& op, int row) {
    constexpr int kOwn = IndexOp::kMaxHeads / kScoreWarps;
    const int dim = op.keys.cols;
    const int col = 4 * Lane();
    uint2 own[kOwn] = {};
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (const int head = i * kScoreWarps + Warp(); head < op.num_heads && col < dim)
        own[i] = As<uint2>(TokenRow(op.queries, row) + head * dim + col);
    }
    if (const int head = threadIdx.x; head < IndexOp::kMaxHeads)
      weights[head] = head < op.num_heads
                          ? static_cast<float>(TokenRow(op.weights, row + 1)[head - op.num_heads])
                          : 0;
    rotation.Fill(op.rope, PositionOf(op.batch, row));
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (col >= dim) break;
      As<uint2>(&heads[i * kScoreWarps + Warp()][col]) = {
          Pack(rotation.Apply(op.rope, Unpack(own[i].x), dim - col)),
          Pack(rotation.Apply(op.rope, Unpack(own[i].y), dim - col - 2))};
    }
    __syncthreads();
  }

  alignas(16) uint16_t heads[IndexOp::kMaxHeads][kStride];
  alignas(8) float weights[IndexOp::kMaxHeads];
  Rotation rotation;
};

// The blocks along x share the token.
__device__ void Score(const IndexOp& op, int row, uint32_t* scores) {
  __shared__ Queries queries;
  const int pools = PoolsOf(op, row);
  if (pools <= op.top_k || blockIdx.x * kScoreWarps * kWarpPools >= pools) return;
  queries.Fill(op, row);
  const int span = op.batch.span_of_row[row];
  const int col = Lane() % 4 * 8;
  for (int first = (blockIdx.x * kScoreWarps + Warp()) * kWarpPools; first < pools;
       first += gridDim.x * kScoreWarps * kWarpPools) {
    uint4 keys[4][kChunks];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Bf16* key = op.keys.At<Bf16>(span, min(first + 8 * i + Lane() / 4, pools - 1)) + col;
#pragma unroll
      for (int j = 0; j < kChunks; ++j)
        keys[i][j] = 32 * j < op.keys.cols ? As<uint4>(key + 32 * j) : uint4{};
    }
    float totals[4] = {};
    for (int head = 0; head < op.num_heads; head += 8) {
      float4 sums[2] = {};
#pragma unroll
      for (int j = 0; j < kChunks; ++j) {
        if (32 * j >= op.keys.cols) break;
        const uint4 query = As<uint4>(&queries.heads[head + Lane() / 4][32 * j + col]);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const uint4 upper = keys[2 * i][j];
          const uint4 lower = keys[2 * i + 1][j];
          Mma(sums[i], {upper.x, lower.x, upper.y, lower.y}, query.x, query.y);
          Mma(sums[i], {upper.z, lower.z, upper.w, lower.w}, query.z, query.w);
        }
      }
      const float2 weight = As<float2>(&queries.weights[head + Lane() % 4 * 2]);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        totals[2 * i] += weight.x * fmaxf(sums[i].x, 0) + weight.y * fmaxf(sums[i].y, 0);
        totals[2 * i + 1] += weight.x * fmaxf(sums[i].z, 0) + weight.y * fmaxf(sums[i].w, 0);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float total = WarpSum<4>(totals[i]);
      const int pool = first + 8 * i + Lane() / 4;
      if (Lane() % 4 == i && pool < pools) scores[pool] = OrderedBits(total);
    }
  }
}

__device__ void Pick(const IndexOp& op, size_t row, const uint32_t* scores) {
  int32_t* picks = op.picks + row * op.top_k;
  SelectBest(scores, PoolsOf(op, row), op.top_k, [&](int place, int pool) { picks[place] = pool; });
}

__device__ uint32_t* OwnScores(const IndexOp& op, uint32_t* scores) {
  return scores + blockIdx.y * size_t{1} * op.max_pools;
}

__global__ void __launch_bounds__(kScoreWarps* kWarpSize)
    ScoreFew(const __grid_constant__ IndexOp op, uint32_t* scores) {
  BeginKernel();
  Score(op, blockIdx.y, OwnScores(op, scores));
}

__global__ void __launch_bounds__(kPickThreads)
    PickFew(const __grid_constant__ IndexOp op, uint32_t* scores) {
  BeginKernel();
  Pick(op, blockIdx.y, OwnScores(op, scores));
}

__global__ void __launch_bounds__(kScoreWarps* kWarpSize, 2)
    IndexMany(const __grid_constant__ IndexOp op, uint32_t* scores) {
  BeginKernel();
  for (int row = blockIdx.y; row < op.batch.num_tokens; row += gridDim.y) {
    Score(op, row, OwnScores(op, scores));
    __syncthreads();
    Pick(op, row, OwnScores(op, scores));
    __syncthreads();
  }
}

int WantedBlocks(const Queue& queue) { return 2 * queue.num_multiprocessors; }

}  // namespace

size_t ScratchBytes(const Queue& queue, const IndexOp& op) {
  return sizeof(uint32_t) * std::min(op.batch.num_tokens, WantedBlocks(queue)) * op.max_pools;
}

void Run(const Queue& queue, const IndexOp& op, Scratch scratch) {
  auto* scores = scratch.Take<uint32_t>(0);
  const int tokens = std::min(op.batch.num_tokens, WantedBlocks(queue));
  const int shares = WantedBlocks(queue) / tokens;
  Launch(queue, shares > 1 ? ScoreFew : IndexMany, {dim3(shares, tokens), kScoreWarps * kWarpSize},
         op, scores);
  if (shares > 1) Launch(queue, PickFew, {dim3(1, tokens), kPickThreads}, op, scores);
}

}  // namespace sluice::cuda
