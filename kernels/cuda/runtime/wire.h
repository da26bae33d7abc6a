// The two ends of an AllReduceOp that travels in BF16.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/runtime/queue.h"

namespace sluice::cuda {

// It leaves the part zeroed.
void MoveToWire(const Queue& queue, float* part, uint16_t* wire, size_t count);
void AddFromWire(const Queue& queue, const uint16_t* wire, float* total, size_t count);

}  // namespace sluice::cuda
