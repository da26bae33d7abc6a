// The ops that fill latent attention's caches, which are bound by latency. A block takes a token,
// and a thread two columns at a time.

#include "kernels/cuda/attention/rotation.cuh"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {
namespace {

constexpr int kThreads = PoolOp::kMaxCols / 2;

__global__ void __launch_bounds__(kThreads) StoreRows(const __grid_constant__ StoreRowsOp op) {
  __shared__ Rotation rotation;
  LetNextKernelStart();
  const int position = PositionOf(op.batch, blockIdx.x);
  auto* to = op.rows.At<Bf16>(op.batch.span_of_row[blockIdx.x], position);
  rotation.Fill(op.rope, position);
  __syncthreads();
  AwaitEarlierKernels();
  const Bf16* from = TokenRow(op.input, blockIdx.x) + op.first_col;
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for (int col = 2 * threadIdx.x; col < op.normed_cols; col += 2 * kThreads) {
      const float2 x = Unpack(As<uint32_t>(from + col));
      sum += term(x.x) + term(x.y);
    }
    return BlockSum(sum) / op.normed_cols;
  };
  const float mean = op.bias != nullptr ? mean_of([](float x) { return x; }) : 0;
  const float inverse =
      op.normed_cols > 0
          ? rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + op.norm.epsilon)
          : 1;
#pragma unroll 4
  for (int col = 2 * threadIdx.x; col < op.rows.cols; col += 2 * kThreads) {
    float2 x = Unpack(As<uint32_t>(from + col));
    if (col < op.normed_cols) {
      const float2 scale = As<float2>(op.norm.scale + col);
      const float2 bias = op.bias != nullptr ? As<float2>(op.bias + col) : float2{};
      x = {(x.x - mean) * inverse * scale.x + bias.x, (x.y - mean) * inverse * scale.y + bias.y};
    }
    As<uint32_t>(to + col) = Pack(rotation.Apply(op.rope, x, op.rows.cols - col));
  }
}

// An online softmax of one column.
struct WeightedMean {
  __device__ void Add(float value, float gate) {
    const float before = best;
    best = fmaxf(best, gate);
    const float factor = __expf(before - best);
    const float weight = __expf(gate - best);
    total = total * factor + weight;
    sum = sum * factor + weight * value;
  }

  float best = -1e30F;
  float total = 0;
  float sum = 0;
};

__global__ void __launch_bounds__(kThreads) Pool(const __grid_constant__ PoolOp op) {
  __shared__ Rotation rotation;
  LetNextKernelStart();
  const int span = op.batch.span_of_row[blockIdx.x];
  const int first = PositionOf(op.batch, blockIdx.x) + 1 - op.pool_tokens;
  AwaitEarlierKernels();
  if (first % op.pool_tokens != 0) return;
  rotation.Fill(op.rope, first);
  const int cols = op.pools.cols;
  const bool is_own = 2 * threadIdx.x < cols;
  const int col = is_own ? 2 * threadIdx.x : 0;
  WeightedMean means[2];
#pragma unroll 4
  for (int i = op.overlaps && first > 0 ? -op.pool_tokens : 0; i < op.pool_tokens; ++i) {
    const int at = op.overlaps && i >= 0 ? cols + col : col;
    const Bf16* stored = op.tokens.At<Bf16>(span, first + i) + op.first_col + at;
    const float2 value = Unpack(As<uint32_t>(stored));
    const float2 gate = Unpack(As<uint32_t>(stored + op.width()));
    const float2 bias =
        As<float2>(op.gate_bias + (i < 0 ? i + op.pool_tokens : i) * op.width() + at);
    means[0].Add(value.x, gate.x + bias.x);
    means[1].Add(value.y, gate.y + bias.y);
  }
  float2 x = {means[0].sum / means[0].total, means[1].sum / means[1].total};
  const float squares = BlockSum(is_own ? x.x * x.x + x.y * x.y : 0);
  if (op.norm.scale != nullptr) {
    const float inverse = rsqrtf(squares / cols + op.norm.epsilon);
    x = {x.x * inverse * op.norm.scale[col], x.y * inverse * op.norm.scale[col + 1]};
  }
  if (is_own)
    As<uint32_t>(op.pools.At<Bf16>(span, first / op.pool_tokens) + col) =
        Pack(rotation.Apply(op.rope, x, cols - col));
}

}  // namespace

void Run(const Queue& queue, const StoreRowsOp& op, Scratch) {
  Launch(queue, StoreRows, {op.batch.num_tokens, kThreads}, op);
}

void Run(const Queue& queue, const PoolOp& op, Scratch) {
  Launch(queue, Pool, {op.batch.num_tokens, kThreads}, op);
}

}  // namespace sluice::cuda
