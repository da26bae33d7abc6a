#pragma once

#include <functional>

#include "kernels/backend.h"

namespace sluice {

// As Backend::Compile, but the sends and receives stay outside the recording, and take only the
// first `rows`. The rest are padding, and arrive as zeros. So each stage pads and records as suits
// it, where NCCL would have both ends of a link record together.
std::function<void(int rows)> CompileAroundHandovers(Backend& backend, const Program& program);

}  // namespace sluice
