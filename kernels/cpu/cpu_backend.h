#pragma once

#include <memory>

#include "kernels/backend.h"
#include "kernels/cpu/runtime/instruction_set.h"
#include "kernels/cpu/runtime/thread_pool.h"

namespace sluice {

// The back end on this machine's cores: FP32 activations, and weights as they are stored.
// `threads` counts the caller; 0 is one for each core that this process may use. Throws an Error if
// the machine lacks the instruction set.
std::unique_ptr<Backend> CreateCpuBackend(
    int threads, InstructionSet set = BestInstructionSet(),
    InputPrecision precision = InputPrecision::kFp32,
    std::chrono::microseconds spin_time = ThreadPool::kSpinTime);

}  // namespace sluice
