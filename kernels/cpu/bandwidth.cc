#include "kernels/cpu/bandwidth.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "kernels/cpu/machine.h"

namespace sluice {

double MeasureReadBandwidth(const SimdKernels& kernels, ThreadPool& pool) {
  constexpr size_t kTaskBytes = 2 << 20;
  constexpr std::chrono::milliseconds kDuration(700);
  const auto tasks =
      static_cast<int>(std::clamp<size_t>(UsableMemory().available / 2 / kTaskBytes, 1, 1024));
  const size_t bytes = tasks * kTaskBytes;
  const Buffer buffer = MapMemory(bytes);
  // Untouched pages would all be the same page of zeros.
  pool.For(tasks, [&](int task, int /*thread*/) {
    std::memset(&buffer[task * kTaskBytes], 1, kTaskBytes);
  });

  double best = 0;
  const auto deadline = std::chrono::steady_clock::now() + kDuration;
  while (best == 0 || std::chrono::steady_clock::now() < deadline) {
    for (const int streams : {1, 4, 8}) {
      for (const bool prefetch : {false, true}) {
        const auto start = std::chrono::steady_clock::now();
        pool.For(tasks, [&](int task, int /*thread*/) {
          kernels.read_memory(&buffer[task * kTaskBytes], kTaskBytes, streams, prefetch);
        });
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        best = std::max(best, static_cast<double>(bytes) / time.count());
      }
    }
  }
  return best;
}

}  // namespace sluice
