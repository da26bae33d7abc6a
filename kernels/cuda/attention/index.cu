// IndexOp. Tokens go in waves, so that their scores take little memory. Blocks share a token's
// pools, whose keys go straight from memory into tensor cores, and then one block finds the token's
// k-th best score by radix selection. Both are bound by L2 at long contexts.

#include <algorithm>

#include "kernels/cuda/attention/rotation.cuh"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {
namespace {

constexpr int kWaveTokens = 128;
constexpr int kScoreWarps = 8;
constexpr int kWarpPools = 32;
constexpr int kPickThreads = 1024;
constexpr int kBins = 256;
// Of a query in shared memory. Two heads' reads of 64 bytes fall in different banks.
constexpr int kStride = IndexOp::kMaxDim + 32;
constexpr int kChunks = IndexOp::kMaxDim / 32;

__device__ int PoolsOf(const IndexOp& op, int row) {
  return (PositionOf(op.batch, row) + 1) / op.pool_tokens;
}

struct Queries {
  // Heads up to a multiple of eight are zeros.
  __device__ void Fill(const IndexOp& op, int row) {
    rotation.Fill(op.rope, PositionOf(op.batch, row));
    __syncthreads();
    const int dim = op.keys.cols;
    for (int head = Warp(); head < CeilDiv(op.num_heads, 8) * 8; head += kScoreWarps) {
      const bool exists = head < op.num_heads;
      for (int col = 2 * Lane(); col < dim; col += 2 * kWarpSize) {
        const uint32_t x = exists ? As<uint32_t>(TokenRow(op.queries, row) + head * dim + col) : 0;
        As<uint32_t>(&heads[head][col]) = Pack(rotation.Apply(op.rope, Unpack(x), dim - col));
      }
      if (Lane() == 0)
        weights[head] =
            exists ? static_cast<float>(TokenRow(op.weights, row + 1)[head - op.num_heads]) : 0;
    }
    __syncthreads();
  }

  alignas(16) uint16_t heads[IndexOp::kMaxHeads][kStride];
  alignas(8) float weights[IndexOp::kMaxHeads];
  Rotation rotation;
};

__global__ void __launch_bounds__(kScoreWarps* kWarpSize)
    Score(const __grid_constant__ IndexOp op, int first_row, uint32_t* scores) {
  __shared__ Queries queries;
  BeginKernel();
  const int row = first_row + blockIdx.y;
  const int pools = PoolsOf(op, row);
  if (pools <= op.top_k || blockIdx.x * kScoreWarps * kWarpPools >= pools) return;
  queries.Fill(op, row);
  scores += blockIdx.y * size_t{1} * op.max_pools;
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

// The sum over the threads before this one.
__device__ int SumBefore(int value) {
  __shared__ int of_warps[kPickThreads / kWarpSize];
  int through = value;
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const int other = __shfl_up_sync(kAllLanes, through, step);
    through += Lane() >= step ? other : 0;
  }
  __syncthreads();
  if (Lane() == kWarpSize - 1) of_warps[Warp()] = through;
  __syncthreads();
  return through - value + __reduce_add_sync(kAllLanes, Lane() < Warp() ? of_warps[Lane()] : 0);
}

struct Threshold {
  uint32_t score;
  int ties;  // How many with that very score are picked.
};

__device__ Threshold FindThreshold(const uint32_t* scores, int count, int wanted) {
  __shared__ int bins[kBins];
  __shared__ Threshold found;
  Threshold threshold{0, wanted};
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (threadIdx.x < kBins) bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kPickThreads) {
      const uint32_t digit = (scores[i] ^ threshold.score) >> shift;
      if (digit < kBins) atomicAdd(&bins[digit], 1);
    }
    __syncthreads();
    const int digit = kBins - 1 - static_cast<int>(threadIdx.x);
    const int own = digit >= 0 ? bins[digit] : 0;
    const int above = SumBefore(own);
    if (above < threshold.ties && above + own >= threshold.ties)
      found = {threshold.score | static_cast<uint32_t>(digit) << shift, threshold.ties - above};
    __syncthreads();
    threshold = found;
  }
  return threshold;
}

__global__ void __launch_bounds__(kPickThreads)
    Pick(const __grid_constant__ IndexOp op, int first_row, const uint32_t* scores) {
  BeginKernel();
  const size_t row = first_row + blockIdx.x;
  const int pools = PoolsOf(op, row);
  int32_t* picks = op.picks + row * op.top_k;
  if (pools <= op.top_k) {
    for (int i = threadIdx.x; i < pools; i += kPickThreads) picks[i] = i;
    return;
  }
  scores += blockIdx.x * size_t{1} * op.max_pools;
  const Threshold threshold = FindThreshold(scores, pools, op.top_k);
  const int first = threadIdx.x * CeilDiv(pools, kPickThreads);
  const int end = min(first + CeilDiv(pools, kPickThreads), pools);
  int above = 0;
  int ties = 0;
  for (int i = first; i < end; ++i) {
    above += scores[i] > threshold.score;
    ties += scores[i] == threshold.score;
  }
  ties = SumBefore(ties);
  picks += SumBefore(above) + min(ties, threshold.ties);
  for (int i = first; i < end; ++i) {
    if (scores[i] > threshold.score || (scores[i] == threshold.score && ties++ < threshold.ties))
      *picks++ = i;
  }
}

}  // namespace

size_t ScratchBytes(const Queue&, const IndexOp& op) {
  return sizeof(uint32_t) * std::min(op.batch.num_tokens, kWaveTokens) * op.max_pools;
}

void Run(const Queue& queue, const IndexOp& op, Scratch scratch) {
  auto* scores = scratch.Take<uint32_t>(0);
  for (int first = 0; first < op.batch.num_tokens; first += kWaveTokens) {
    const int tokens = std::min(kWaveTokens, op.batch.num_tokens - first);
    const int shares = std::max(2 * queue.num_multiprocessors / tokens, 1);
    Launch(queue, Score, {dim3(shares, tokens), kScoreWarps * kWarpSize}, op, first, scores);
    Launch(queue, Pick, {tokens, kPickThreads}, op, first, scores);
  }
}

}  // namespace sluice::cuda
