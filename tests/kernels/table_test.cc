// Runs the table of kernel checks on every back end that this machine has.
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>

#include "common/error.h"
#include "kernels/check/check.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/open_backend.h"

namespace sluice {
namespace {

struct Device {
  std::unique_ptr<Backend> backend;
  std::string why_not;
};

// The thread counts differ, since they decide how work is divided.
std::unique_ptr<Backend> Open(const std::string& name) {
  if (name == "Cuda") return OpenBackend({.device = "cuda"});
  if (name == "Portable") return CreateCpuBackend(1, InstructionSet::kPortable);
  if (name == "Avx2") return CreateCpuBackend(2, InstructionSet::kAvx2);
  if (name == "Avx512") return CreateCpuBackend(3, InstructionSet::kAvx512);
  if (name == "Amx") return CreateCpuBackend(3, InstructionSet::kAmx);
  return CreateCpuBackend(16);
}

// Opens each back end at its first use, and closes them before the CUDA runtime is unloaded.
class Devices : public testing::Environment {
 public:
  const Device& Get(const std::string& name) {
    const auto [entry, added] = devices_.try_emplace(name);
    try {
      if (added) entry->second.backend = Open(name);
    } catch (const Error& error) {
      entry->second.why_not = error.what();
    }
    return entry->second;
  }

  void TearDown() override { devices_.clear(); }

 private:
  std::map<std::string, Device> devices_;
};

Devices* const devices = static_cast<Devices*>(testing::AddGlobalTestEnvironment(new Devices));

std::string FamilyOf(const KernelCheck& check) {
  return check.name.substr(0, check.name.find('_'));
}

std::set<std::string> Families() {
  std::set<std::string> families;
  for (const KernelCheck& check : KernelChecks()) families.insert(FamilyOf(check));
  return families;
}

// A back end's name, and a family of ops.
using Subject = std::tuple<std::string, std::string>;
using Family = testing::TestWithParam<Subject>;

// SLUICE_CHECK narrows the run to the cases whose names contain it.
TEST_P(Family, MatchesTheReference) {
  const auto& [name, family] = GetParam();
  const Device& device = devices->Get(name);
  if (!device.backend) {
    ASSERT_FALSE(name == "Cuda" && std::getenv("SLUICE_REQUIRE_GPU") != nullptr) << device.why_not;
    GTEST_SKIP() << device.why_not;
  }
  const char* only = std::getenv("SLUICE_CHECK");
  TrialMemory memory(*device.backend);
  for (const KernelCheck& check : KernelChecks()) {
    if (FamilyOf(check) != family) continue;
    if (only != nullptr && check.name.find(only) == std::string::npos) continue;
    if (const auto fault = FindFault(check, memory)) ADD_FAILURE() << check.name << ": " << *fault;
  }
}

INSTANTIATE_TEST_SUITE_P(Table, Family,
                         testing::Combine(testing::Values("Portable", "Avx2", "Avx512", "Amx",
                                                          "ManyThreads", "Cuda"),
                                          testing::ValuesIn(Families())),
                         [](const testing::TestParamInfo<Subject>& subject) {
                           return std::get<0>(subject.param) + "_" + std::get<1>(subject.param);
                         });

}  // namespace
}  // namespace sluice
