#include "kernels/check/check.h"

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/trial.h"

namespace sluice {

const std::vector<KernelCheck>& KernelChecks() {
  static const std::vector<KernelCheck> table = [] {
    std::vector<KernelCheck> checks;
    AddRowChecks(checks);
    AddLinearChecks(checks);
    AddAttentionChecks(checks);
    AddDeltaNetChecks(checks);
    AddStateSpaceChecks(checks);
    AddLatentChecks(checks);
    AddGroupedLinearChecks(checks);
    AddResidualChecks(checks);
    AddRouteChecks(checks);
    AddPlaceChecks(checks);
    AddExpertsChecks(checks);
    AddSampleChecks(checks);
    AddVisionChecks(checks);
    return checks;
  }();
  return table;
}

std::optional<std::string> FindFault(const KernelCheck& check, TrialMemory& memory) {
  uint64_t seed = 0;
  for (const char letter : check.name) seed = MixBits(seed + letter);
  try {
    Trial trial(memory, seed);
    check.body(trial);
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

std::optional<std::string> FindFault(const KernelCheck& check, Backend& backend) {
  TrialMemory memory(backend);
  return FindFault(check, memory);
}

}  // namespace sluice
