// RouteOp, which is bound by latency. A warp takes a token, and holds its logits in registers.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/warp.cuh"

namespace sluice::cuda {
namespace {

constexpr int kWarps = 4;

// Integers in the order of the floats, which one instruction reduces over a warp. 0 is left free.
__device__ uint32_t ToKey(float x) {
  const uint32_t bits = __float_as_uint(x + 0.0F);
  return max(bits & 0x80000000 ? ~bits : bits | 0x80000000, 1U);
}
__device__ float FromKey(uint32_t key) {
  return __uint_as_float(key & 0x80000000 ? key & 0x7FFFFFFF : ~key);
}

template <int kPerLane>
__global__ void Route(RouteOp op) {
  BeginKernel();
  const int token = blockIdx.x * kWarps + Warp();
  if (token >= op.logits.rows) return;
  const float* logits =
      static_cast<const float*>(op.logits.data) + static_cast<size_t>(token) * op.logits.cols;
  const bool shared = op.logits.cols > op.num_experts;
  const float shared_logit = logits[op.logits.cols - 1];
  uint32_t keys[kPerLane];
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const int expert = i * kWarpSize + Lane();
    keys[i] = expert < op.num_experts ? ToKey(logits[expert]) : 0;
  }

  // Lane i ends with choice i.
  ExpertChoice mine = {op.num_experts, 0};
  float best = 0;
  for (int rank = 0; rank < op.top_k; ++rank) {
    uint32_t key = 0;
    int expert = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (keys[i] > key) key = keys[i], expert = i * kWarpSize + Lane();
    }
    const uint32_t top = __reduce_max_sync(kAllLanes, key);
    expert = __reduce_min_sync(kAllLanes, key == top ? expert : kMaxExperts);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i * kWarpSize + Lane() == expert) keys[i] = 0;
    }
    if (rank == 0) best = FromKey(top);
    if (Lane() == rank) mine = {expert, __expf(FromKey(top) - best)};
  }
  float total = mine.weight;
#pragma unroll
  for (const uint32_t key : keys) {
    if (!op.normalize && key != 0) total += __expf(FromKey(key) - best);
  }
  total = WarpSum(total);
  mine.weight = Lane() < op.top_k ? mine.weight / total : Sigmoid(shared_logit);
  const int num_choices = op.top_k + shared;
  if (Lane() < num_choices) op.choices[token * num_choices + Lane()] = mine;
}

}  // namespace

void Run(const Queue& queue, const RouteOp& op, Scratch) {
  Launch(queue, op.num_experts <= 8 * kWarpSize ? Route<8> : Route<kMaxExperts / kWarpSize>,
         {CeilDiv(op.logits.rows, kWarps), kWarps * kWarpSize}, op);
}

}  // namespace sluice::cuda
