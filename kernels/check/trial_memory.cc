#include "kernels/check/trial_memory.h"

#include <bit>

namespace sluice {

Buffer TrialMemory::Take(size_t bytes) {
  // Larger arrays are few, and would hold much of a small GPU.
  constexpr size_t kLargestKept = size_t{8} << 20;
  constexpr size_t kAlignment = 256;
  if (bytes > kLargestKept) return backend_.Allocate(bytes);
  const size_t used = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  const size_t size = std::bit_ceil(used);
  auto idle = idle_.extract(size);
  const auto whole =
      std::make_shared<Buffer>(idle.empty() ? backend_.Allocate(size) : std::move(idle.mapped()));
  return {whole->get() + (size - used),
          [this, size, whole](std::byte*) { idle_.emplace(size, std::move(*whole)); }};
}

}  // namespace sluice
