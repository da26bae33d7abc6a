// Radix selection, by a block of at least 256 threads.
#pragma once

#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/warp.cuh"

namespace sluice::cuda {

// The sum over the threads before this one.
__device__ inline int SumBefore(int value) {
  __shared__ int of_warps[kWarpSize];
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

__device__ inline Threshold FindThreshold(const uint32_t* scores, int count, int wanted) {
  constexpr int kBins = 256;
  __shared__ int bins[kBins];
  __shared__ Threshold found;
  Threshold threshold{0, wanted};
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (threadIdx.x < kBins) bins[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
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

// Calls take(place, index) for the largest scores, and among equals the first. Places are in the
// order of the indices. If all are wanted, it reads none.
__device__ void SelectBest(const uint32_t* scores, int count, int wanted, auto take) {
  if (count <= wanted) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) take(i, i);
    return;
  }
  const Threshold threshold = FindThreshold(scores, count, wanted);
  const int first = threadIdx.x * CeilDiv(count, blockDim.x);
  const int end = min(first + CeilDiv(count, blockDim.x), count);
  int above = 0;
  int ties = 0;
  for (int i = first; i < end; ++i) {
    above += scores[i] > threshold.score;
    ties += scores[i] == threshold.score;
  }
  ties = SumBefore(ties);
  int place = SumBefore(above) + min(ties, threshold.ties);
  for (int i = first; i < end; ++i) {
    if (scores[i] > threshold.score || (scores[i] == threshold.score && ties++ < threshold.ties))
      take(place++, i);
  }
}

}  // namespace sluice::cuda
