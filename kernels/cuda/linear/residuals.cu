// The ops of kernels/ops/residuals.h, which are bound by latency for a few tokens, and else by
// memory.

#include <algorithm>

#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/warp.cuh"

namespace sluice::cuda {
namespace {

using Join = HyperConnectionOp::Join;

constexpr int kStreams = HyperConnectionOp::kStreams;
constexpr int kMixes = HyperConnectionOp::kMixes;
constexpr int kJoinThreads = 128;
constexpr int kMostJoinTokens = 32;
constexpr int kThreads = 512;

// The warps that share a token's columns.
__host__ __device__ int WarpsOf(const HyperConnectionOp& op) {
  return CeilDiv(op.hidden_size(), kJoinThreads) * (kJoinThreads / kWarpSize);
}

// Lane i gets the warp's sum of values[i].
template <int kCount = kWarpSize>
__device__ float SumEach(float (&values)[kWarpSize]) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    constexpr int kHalf = kCount / 2;
    const bool upper = (Lane() & kHalf) != 0;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const float given = upper ? values[i] : values[i + kHalf];
      values[i] =
          (upper ? values[i + kHalf] : values[i]) + __shfl_xor_sync(kAllLanes, given, kHalf);
    }
    return SumEach<kHalf>(values);
  }
}

// Leaves one column of a token's streams in `x`.
__device__ void JoinColumn(const HyperConnectionOp& op, int token, int col, float (&x)[kStreams]) {
  float* streams = TokenRow<float>(op.streams, token) + col;
  float before[kStreams];
#pragma unroll
  for (int i = 0; i < kStreams; ++i) x[i] = before[i] = streams[i * op.hidden_size()];
  if (op.join == Join::kNone) return;
  float& branch = TokenRow<float>(op.branch, token)[col];
  float4 joined = {before[0] + branch, before[1] + branch, before[2] + branch, before[3] + branch};
  if (op.join == Join::kMix) {
    const float4* post = &As<float4>(op.coefficients + token * HyperConnectionOp::kCoefficients);
    joined = post[0] * branch;
#pragma unroll
    for (int i = 0; i < kStreams; ++i) joined = joined + post[1 + i] * before[i];
  }
  branch = 0;
#pragma unroll
  for (int j = 0; j < kStreams; ++j) streams[j * op.hidden_size()] = x[j] = (&joined.x)[j];
}

// A thread takes one column of all streams through some tokens, with its weights in registers. Each
// warp leaves its part of the mixes, and after them of the squares.
__global__ void __launch_bounds__(kJoinThreads)
    JoinAndProject(const __grid_constant__ HyperConnectionOp op, float* partials) {
  LetNextKernelStart();
  const int col = blockIdx.x * kJoinThreads + threadIdx.x;
  const bool exists = col < op.hidden_size();
  float weights[kMixes][kStreams];
#pragma unroll
  for (int i = 0; i < kMixes * kStreams; ++i) {
    weights[i / kStreams][i % kStreams] =
        exists && i < op.num_mixes * kStreams
            ? LoadEarly(op.projection + i * op.hidden_size() + col)
            : 0;
  }
  AwaitEarlierKernels();
#pragma unroll 1
  for (int token = blockIdx.y; token < op.streams.rows; token += gridDim.y) {
    float x[kStreams] = {};
    if (exists) JoinColumn(op, token, col, x);
    float sums[kWarpSize] = {};
#pragma unroll
    for (int j = 0; j < kStreams; ++j) {
#pragma unroll
      for (int i = 0; i < kMixes; ++i) sums[i] = fmaf(weights[i][j], x[j], sums[i]);
      sums[kMixes] = fmaf(x[j], x[j], sums[kMixes]);
    }
    partials[token * size_t{kWarpSize} * WarpsOf(op) + col] = SumEach(sums);
  }
}

// Lane 8 + i has the i-th of C's logits, and the four before them have post's.
__device__ void WriteCoefficients(const HyperConnectionOp& op, float mix) {
  const float logit = __shfl_sync(kAllLanes, mix, 2 * kStreams + Lane() % 16);
  float c = __expf(logit - WarpMax<kStreams>(logit));
  c = __fdividef(c, WarpSum<kStreams>(c)) + op.epsilon;
  for (int turn = 1; turn < 2 * op.iterations; ++turn) {
    const int step = turn % 2 == 0 ? 1 : kStreams;
    const float others =
        __shfl_xor_sync(kAllLanes, c, step) +
        (__shfl_xor_sync(kAllLanes, c, 2 * step) + __shfl_xor_sync(kAllLanes, c, 3 * step));
    c = __fdividef(c, c + op.epsilon + others);
  }
  float* post = op.coefficients + blockIdx.x * HyperConnectionOp::kCoefficients;
  if (Lane() / kStreams == 1) post[Lane() - kStreams] = 2 * Sigmoid(mix);
  if (Lane() < 16) post[kStreams + Lane()] = c;
}

// A block takes a token. It has one more warp, for the coefficients.
__global__ void __launch_bounds__(kThreads + kWarpSize)
    MixStreams(const __grid_constant__ HyperConnectionOp op, const float* partials) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ float of_warps[kWarps + 1][kWarpSize];
  LetNextKernelStart();
  const bool is_mix = Lane() < op.num_mixes;
  const float scale = is_mix ? LoadEarly(op.scales + min(Lane() / kStreams, 2)) : 0;
  const float bias = is_mix ? LoadEarly(op.biases + Lane()) : 0;
  AwaitEarlierKernels();
  partials += blockIdx.x * size_t{kWarpSize} * WarpsOf(op);
  float sum = 0;
#pragma unroll 8
  for (int i = Warp(); i < WarpsOf(op); i += kWarps + 1) sum += partials[i * kWarpSize + Lane()];
  of_warps[Warp()][Lane()] = sum;
  __syncthreads();
  sum = 0;
#pragma unroll
  for (int i = 0; i <= kWarps; ++i) sum += of_warps[i][Lane()];
  const float squares = __shfl_sync(kAllLanes, sum, kMixes);
  const float mix = sum * rsqrtf(squares / op.streams.cols + op.norm_epsilon) * scale + bias;
  if (Warp() == kWarps) {
    if (op.num_mixes == kMixes) WriteCoefficients(op, mix);
    return;
  }
  float pre[kStreams];
#pragma unroll
  for (int i = 0; i < kStreams; ++i)
    pre[i] = __shfl_sync(kAllLanes, is_mix ? Sigmoid(mix) + op.epsilon : 1.0F / kStreams, i);
  const float* streams = TokenRow<float>(op.streams, blockIdx.x);
#pragma unroll 2
  for (int col = 4 * threadIdx.x; col < op.hidden_size(); col += 4 * kThreads) {
    float4 mixed = {};
#pragma unroll
    for (int i = 0; i < kStreams; ++i)
      mixed = mixed + As<float4>(streams + i * op.hidden_size() + col) * pre[i];
    As<float4>(TokenRow<float>(op.output, blockIdx.x) + col) = mixed;
  }
}

// A block takes a token, and a thread keeps to its own columns. Lane i has block i's weight.
__global__ void __launch_bounds__(kThreads)
    AttendToBlocks(const __grid_constant__ AttentionResidualOp op) {
  static_assert(AttentionResidualOp::kMaxBlocks < kWarpSize);
  BeginKernel();
  const int cols = op.sum.cols;
  float score = -INFINITY;
  for (int block = 0; block <= op.num_blocks; ++block) {
    float squares = 0;
    float product = 0;
    for (int col = 4 * threadIdx.x; col < cols; col += 4 * kThreads) {
      const float4 x = As<float4>(op.RowOf(block, blockIdx.x) + col);
      squares += Dot(x, x);
      product += Dot(x, As<float4>(op.norm.scale + col) * As<float4>(op.query + col));
    }
    const float inverse = rsqrtf(BlockSum(squares) / cols + op.norm.epsilon);
    product = BlockSum(product) * inverse;
    if (Lane() == block) score = product;
  }
  float weight = __expf(score - WarpMax(score));
  weight /= WarpSum(weight);
  for (int first = 0; first < cols; first += 4 * kThreads) {
    const int col = first + 4 * threadIdx.x;
    float4 mixed = {};
    float4 x = {};
    for (int block = 0; block <= op.num_blocks; ++block) {
      if (col < cols) x = As<float4>(op.RowOf(block, blockIdx.x) + col);
      mixed = mixed + x * __shfl_sync(kAllLanes, weight, block);
    }
    if (col >= cols) continue;
    As<float4>(TokenRow<float>(op.output, blockIdx.x) + col) = mixed;
    if (!op.ends_block) continue;
    As<float4>(op.blocks + (op.num_blocks * size_t{gridDim.x} + blockIdx.x) * cols + col) = x;
    As<float4>(TokenRow<float>(op.sum, blockIdx.x) + col) = {};
  }
}

}  // namespace

size_t ScratchBytes(const Queue&, const HyperConnectionOp& op) {
  return sizeof(float) * kWarpSize * WarpsOf(op) * op.streams.rows;
}

void Run(const Queue& queue, const HyperConnectionOp& op, Scratch scratch) {
  auto* partials = scratch.Take<float>(0);
  const int tokens = op.streams.rows;
  const int slices = CeilDiv(op.hidden_size(), kJoinThreads);
  const int shares =
      std::clamp(3 * queue.num_multiprocessors / slices, CeilDiv(tokens, kMostJoinTokens), tokens);
  Launch(queue, JoinAndProject, {dim3(slices, shares), kJoinThreads}, op, partials);
  if (op.output.data != nullptr)
    Launch(queue, MixStreams, {tokens, kThreads + kWarpSize}, op, partials);
}

void Run(const Queue& queue, const AttentionResidualOp& op, Scratch) {
  Launch(queue, AttendToBlocks, {op.sum.rows, kThreads}, op);
}

}  // namespace sluice::cuda
