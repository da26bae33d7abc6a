// The one table of cases that holds any back end against the reference.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/check/trial_memory.h"

namespace sluice {

class Trial;

struct KernelCheck {
  std::string name;  // Unique. Letters, digits and underscores, starting with the op's family.
  std::function<void(Trial&)> body;
};

const std::vector<KernelCheck>& KernelChecks();

// Nothing if the back end passes. Otherwise, where its result differs and by how much, or what it
// threw. The inputs depend only on the check's name and the back end's types.
std::optional<std::string> FindFault(const KernelCheck& check, Backend& backend);
// The same, for a run of many checks.
std::optional<std::string> FindFault(const KernelCheck& check, TrialMemory& memory);

}  // namespace sluice
