#pragma once

#include <memory>
#include <string>

#include "kernels/backend.h"

namespace sluice {

struct BackendOptions {
  std::string device = "auto";  // auto, cuda or cpu.
  int gpu = 0;
  int cpu_threads = 0;  // 0: one for each core that this process may use.
};

// "auto" takes the GPU if this build and this machine have one, and else says why not in the log.
// Throws an Error if the device cannot be used, or if the CUDA module is from another build.
std::unique_ptr<Backend> OpenBackend(const BackendOptions& options);

}  // namespace sluice
