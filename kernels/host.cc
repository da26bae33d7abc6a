#include "kernels/host.h"

#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/runtime/machine.h"

namespace sluice {

MemoryInfo HostMemory() { return UsableMemory(); }

Buffer AllocateOnHost(size_t bytes) { return MapMemory(bytes); }

std::unique_ptr<Backend> OpenHelpingCpu(const Backend& device, int threads, int ranks_on_host) {
  // One for each rank's loop, and one for the frontend and the tokenizer.
  const int spare_cores = ThreadCount(0) - ranks_on_host - 1;
  // Longer than the gap between two trials of a CPU that was found slow only for being asleep.
  constexpr std::chrono::milliseconds kSpinTime(50);
  const InputPrecision precision =
      device.activation_type() == FloatType::kF32 ? InputPrecision::kFp32 : InputPrecision::k16Bits;
  return CreateCpuBackend(threads > 0 ? threads : std::max(spare_cores / ranks_on_host, 1),
                          BestInstructionSet(precision), precision, kSpinTime);
}

}  // namespace sluice
