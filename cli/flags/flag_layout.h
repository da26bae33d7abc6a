// What the flags say about the ranks, and their GPUs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/flags/command_line.h"

namespace sluice {

constexpr uint32_t kMaxRanks = 256;

// Both throw an Error whose message can follow a flag's name.
std::vector<uint64_t> ParseByteSizes(const std::string& text);
std::vector<double> ParseShares(std::string text);

// Sets the number of ranks and of stages, and this host's GPUs. Throws an Error if the flags
// contradict each other.
void PlaceRanks(EngineFlags& flags);
// Throws an Error unless there is one, or one for each rank of this host.
void CheckSizesByRank(std::string_view flag, const std::vector<uint64_t>& sizes,
                      const EngineFlags& flags);
// For flags that take every GPU, of which the machine has so many.
void TakeGpus(EngineFlags& flags, size_t count);

}  // namespace sluice
