#pragma once

#include "kernels/cpu/simd_kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace sluice {

// The bytes a second that the pool can read from main memory: the best pass of several patterns
// over a buffer of 2 GiB, or less if memory is short. It reads for about a second, once the pages
// are filled.
double MeasureReadBandwidth(const SimdKernels& kernels, ThreadPool& pool);

}  // namespace sluice
