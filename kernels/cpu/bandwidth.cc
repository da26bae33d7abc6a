#include "kernels/cpu/bandwidth.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/machine.h"
#include "kernels/cpu/simd_kernels.h"
#include "kernels/cpu/thread_pool.h"

namespace sluice {

double MeasureReadBandwidth(int threads) {
  constexpr size_t kTaskBytes = 2 << 20;
  constexpr int kRounds = 3;
  const SimdKernels& kernels = KernelsFor(BestInstructionSet());
  ThreadPool pool(ThreadCount(threads));
  const auto tasks =
      static_cast<int>(std::clamp<size_t>(UsableMemory().available / 2 / kTaskBytes, 1, 1024));
  const size_t bytes = tasks * kTaskBytes;
  const Buffer buffer = MapMemory(bytes);
  // Untouched pages would all be the same page of zeros.
  pool.For(tasks, [&](int task, int /*thread*/) {
    std::memset(&buffer[task * kTaskBytes], 1, kTaskBytes);
  });

  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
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
