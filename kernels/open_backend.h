#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace sluice {

struct BackendOptions {
  std::string device = "auto";  // auto, cuda or cpu.
  int gpu = 0;
  int cpu_threads = 0;  // 0: one for each core that this process may use, shared among the ranks.
  int ranks_on_host = 1;
};

// "auto" takes the GPU if this build and this machine have one, and else says why not in the log.
// Throws an Error if the device cannot be used, or if the CUDA module is from another build. A
// CPU-only build warns of a GPU that it leaves idle.
std::unique_ptr<Backend> OpenBackend(const BackendOptions& options);

// What the NVIDIA driver says of itself. It is asked directly, so this needs no CUDA module.
struct NvidiaDriver {
  // Whether the machine has a GPU, usable or not.
  bool has_gpu() const { return !gpus.empty() || !fault.empty(); }

  std::string version;            // Such as "570.86.10, for CUDA up to 12.8".
  std::vector<std::string> gpus;  // Such as "NVIDIA A100 (compute capability 8.0)".
  std::string fault;              // Why it does not start, unless that is for want of a GPU.
};

std::optional<NvidiaDriver> FindNvidiaDriver();

}  // namespace sluice
