// Plans a model for this machine or an assumed one, and judges the plan.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/memory/memory_plan.h"
#include "proto/control.pb.h"

namespace sluice {

struct PlanRequest {
  std::filesystem::path folder;
  proto::EngineOptions options;
  // In place of this machine's.
  std::vector<uint64_t> gpu_bytes;  // One for all, or one for each rank of a host.
  std::optional<uint64_t> ram_bytes;
};

struct DevicePlan {
  MemoryPlan plan;
  MemoryInfo memory;  // The device's.
  bool is_on_cpu = false;
};

// One for each stage, whose ranks share it. Other hosts are taken to be like this one. Throws an
// Error for a fault in the files, and if the model does not fit.
std::vector<DevicePlan> MakePlans(const PlanRequest& request);

// How well it runs, in one line. Throws an Error if the context is less than the one asked for.
std::string Judge(const PlanRequest& request, std::span<const DevicePlan> stages);

}  // namespace sluice
