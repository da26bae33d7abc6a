// A thread takes one value. The all-reduce between the two kernels takes far longer than they do.
#include <cuda_bf16.h>

#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/wire.h"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void Narrow(float* part, uint16_t* wire, size_t count) {
  BeginKernel();
  const size_t i = size_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= count) return;
  wire[i] = __bfloat16_as_ushort(__float2bfloat16_rn(part[i]));
  part[i] = 0;
}

__global__ void Widen(const uint16_t* wire, float* total, size_t count) {
  BeginKernel();
  const size_t i = size_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) total[i] += __bfloat162float(__ushort_as_bfloat16(wire[i]));
}

Grid GridFor(size_t count) {
  return {static_cast<unsigned>((count + kThreads - 1) / kThreads), kThreads};
}

}  // namespace

void MoveToWire(const Queue& queue, float* part, uint16_t* wire, size_t count) {
  Launch(queue, Narrow, GridFor(count), part, wire, count);
}

void AddFromWire(const Queue& queue, const uint16_t* wire, float* total, size_t count) {
  Launch(queue, Widen, GridFor(count), wire, total, count);
}

}  // namespace sluice::cuda
