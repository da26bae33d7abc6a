#pragma once

#include <memory>

#include "kernels/backend.h"
#include "kernels/cpu/runtime/instruction_set.h"
#include "kernels/cpu/runtime/thread_pool.h"

namespace sluice {

// What a few tokens' inputs to quantised weights are rounded to, unless a weight asks for 8 bits.
// 16 bits, with a scale for each 32 inputs, lose less than the BF16 of a GPU.
enum class InputPrecision : uint8_t { kFp32, kInt16 };

// The back end on this machine's cores: FP32 activations, and weights as they are stored.
// `threads` counts the caller; 0 is one for each core that this process may use. Throws an Error if
// the machine lacks the instruction set.
std::unique_ptr<Backend> CreateCpuBackend(
    int threads, InstructionSet set = BestInstructionSet(),
    InputPrecision precision = InputPrecision::kFp32,
    std::chrono::microseconds spin_time = ThreadPool::kSpinTime);

}  // namespace sluice
