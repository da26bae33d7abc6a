#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

// libFuzzer's entry point, which each fuzzer defines. An exception that escapes it is a finding.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace sluice {

inline std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// An input with two parts has a line of three dashes between them. The second may be absent.
inline std::pair<std::string_view, std::string_view> SplitInput(std::string_view input) {
  constexpr std::string_view kRule = "\n---\n";
  const size_t at = input.find(kRule);
  if (at == std::string_view::npos) return {input, {}};
  return {input.substr(0, at), input.substr(at + kRule.size())};
}

}  // namespace sluice
