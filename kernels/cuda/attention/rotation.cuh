#pragma once

#include "kernels/cuda/runtime/warp.cuh"
#include "kernels/ops/latent.h"

namespace sluice::cuda {

// An InterleavedRope at one position, in shared memory.
struct Rotation {
  // The caller synchronises the block.
  __device__ void Fill(const InterleavedRope& rope, int position) {
    if (const int i = threadIdx.x; 2 * i < rope.dim)
      sincosf(static_cast<float>(position) * rope.frequencies[i], &turns[i].y, &turns[i].x);
  }

  // Of the pair that starts `from_end` columns before its row's end. A sign of -1 rotates back.
  __device__ float2 Apply(const InterleavedRope& rope, float2 x, int from_end,
                          float sign = 1) const {
    if (from_end > rope.dim) return x;
    const float2 turn = turns[(rope.dim - from_end) / 2];
    return {x.x * turn.x - x.y * sign * turn.y, x.x * sign * turn.y + x.y * turn.x};
  }

  float2 turns[InterleavedRope::kMaxDim / 2];
};

__device__ inline uint32_t Pack(float2 pair) { return Pack(pair.x, pair.y); }

}  // namespace sluice::cuda
