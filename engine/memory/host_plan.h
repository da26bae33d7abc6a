#pragma once

#include "engine/memory/memory_plan.h"

namespace sluice {

// Gives a plan whose device is divided its host cache, and its experts' place on the host.
void PlanHostMemory(MemoryPlan& plan, const ModelCosts& model, const DeviceFacts& device,
                    const proto::EngineOptions& options, Agreement agreement);

}  // namespace sluice
