// What `sluice check` prints of a memory plan.
#pragma once

#include <string>
#include <string_view>

#include "cli/flags/command_line.h"
#include "engine/memory/memory_plan.h"

namespace sluice {

void PrintFact(std::string_view label, std::string_view text);

// `memory` is the device's.
void PrintPlan(const MemoryPlan& plan, const MemoryInfo& memory, const EngineFlags& flags);
// What all stages have in common.
void PrintLimits(const proto::ModelLimits& limits);

}  // namespace sluice
