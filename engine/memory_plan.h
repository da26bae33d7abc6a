#pragma once

#include <cstddef>
#include <string>

#include "engine/models/model.h"
#include "proto/control.pb.h"

namespace sluice {

// How the device's memory is divided, and the limits that follow.
struct MemoryPlan {
  // One line for the log.
  std::string Describe() const;

  size_t weight_bytes = 0;
  size_t step_bytes = 0;
  size_t budget_bytes = 0;
  // Both with their spare block.
  size_t kv_bytes = 0;
  size_t state_bytes = 0;
  proto::ModelLimits limits;
};

// Works from a model that has no memory yet. Throws an Error, with the numbers and the flag that
// would help, if it does not fit.
MemoryPlan PlanMemory(const Model& model, const ModelSource& source, const Backend& backend,
                      const proto::EngineOptions& options);

}  // namespace sluice
