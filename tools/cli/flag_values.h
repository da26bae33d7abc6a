// Values of flags that have a syntax of their own, or that must agree with others. Each function
// throws an Error that names the flag.
#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tools/cli/command_line.h"

namespace sluice {

constexpr uint64_t kMaxCount = 1'000'000'000;

// False unless all of the text is a number.
template <class Number>
bool ParseNumber(std::string_view text, Number& number) {
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && stop == text.data() + text.size();
}

std::vector<uint32_t> ParseGpus(const std::string& text);
bool IsFp8(const std::string& kv_cache_dtype);
void ParseNodeAddress(const std::string& text, NodeFlags& flags);
// The origin as browsers spell it: in lower case, and without its scheme's own port.
std::string ParseOrigin(const std::string& text);
ProfileCommand::Step ParseStep(std::string_view text);

// These leave `gpus` with one for each rank of this host.
void PlaceRanks(const ParallelFlags& parallel, std::vector<uint32_t>& gpus);
void TakeOneGpu(std::string_view command, std::vector<uint32_t>& gpus);

void CheckNodes(uint32_t num_nodes, const NodeFlags& flags);

}  // namespace sluice
