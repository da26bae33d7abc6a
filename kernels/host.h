// What the host offers a model that runs on another device.
#pragma once

#include <memory>

#include "kernels/backend.h"

namespace sluice {

// Within the limits of the cgroup.
MemoryInfo HostMemory();

// It takes memory only where it is touched, on huge pages if the system has them.
Buffer AllocateOnHost(size_t bytes);

// A CPU back end for work that comes in bursts and must start at once: its threads are slow to
// sleep. With 0 threads, it takes its share, among the host's ranks, of all cores but those that
// the server's other threads need. It rounds inputs only where `device` rounds them more.
std::unique_ptr<Backend> OpenHelpingCpu(const Backend& device, int threads, int ranks_on_host);

}  // namespace sluice
