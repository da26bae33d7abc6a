#pragma once

#include <cstdint>
#include <span>

namespace sluice {

using Tokens = std::span<const int32_t>;

// Sequences are stored, shared and resumed in pages of this many tokens.
constexpr int kPageTokens = 16;

constexpr int PagesFor(int tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }
constexpr int RoundDownToPage(int tokens) { return tokens / kPageTokens * kPageTokens; }
constexpr int RoundUpToPage(int tokens) { return PagesFor(tokens) * kPageTokens; }

}  // namespace sluice
