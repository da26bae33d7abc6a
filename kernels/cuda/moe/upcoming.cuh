#pragma once

#include <span>

#include "kernels/cuda/runtime/warp.cuh"

namespace sluice::cuda {

// The blocks of a kernel prefetch the same part of equal slices of Queue::upcoming, so that every
// block which later streams it gains alike.
struct UpcomingPart {
  UpcomingPart() = default;
  // From and to so many thirds of each slice.
  UpcomingPart(std::span<const std::byte> weight, int blocks, int from, int to) {
    constexpr size_t kAlignment = 256;
    const size_t third = weight.size() / (3 * blocks * kAlignment) * kAlignment;
    data = weight.data() + from * third;
    stride = 3 * third;
    slices = blocks;
    bytes = (to - from) * third;
  }

  __device__ void Prefetch(unsigned block) const {
    if (threadIdx.x == blockDim.x - 1 && bytes > 0 && block < slices)
      PrefetchRange(data + block * stride, bytes);
  }

  const std::byte* data;
  uint32_t stride;
  uint32_t bytes;
  uint32_t slices;
};

}  // namespace sluice::cuda
