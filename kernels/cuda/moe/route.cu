// RouteOp, which is bound by latency. A warp takes a token.

#include "kernels/cuda/moe/route.cuh"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {
namespace {

constexpr int kWarps = 4;

template <int kPerLane>
__global__ void Route(const __grid_constant__ RouteOp op) {
  LetNextKernelStart();
  if (op.choice_bias != nullptr) PrefetchFloats(op.choice_bias, op.num_experts);
  AwaitEarlierKernels();
  const int token = blockIdx.x * kWarps + Warp();
  if (token >= op.logits.rows) return;
  WriteChoice(
      op, token,
      op.is_softmax() ? RouteBySoftmax<kPerLane>(op, token) : RouteByScore<kPerLane>(op, token));
}

}  // namespace

void Run(const Queue& queue, const RouteOp& op, Scratch) {
  const int per_lane = CeilDiv(op.num_experts, kWarpSize);
  Launch(queue,
         per_lane <= 4    ? Route<4>
         : per_lane <= 8  ? Route<8>
         : per_lane <= 16 ? Route<16>
                          : Route<kMaxExperts / kWarpSize>,
         {CeilDiv(op.logits.rows, kWarps), kWarps * kWarpSize}, op);
}

}  // namespace sluice::cuda
