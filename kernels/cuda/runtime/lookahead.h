#pragma once

#include <span>
#include <vector>

#include "kernels/ops/ops.h"

namespace sluice::cuda {

// What each of a program's ops brings into L2. One token's small experts leave memory half idle, so
// they prefetch the weight of the next product. On an H100 that saves 2 us of the 43 that a layer
// of Qwen3.6-35B-A3B takes. Products that prefetched for each other gained nothing.
std::vector<std::span<const std::byte>> PlanLookahead(const Program& program, size_t cache_bytes);

}  // namespace sluice::cuda
