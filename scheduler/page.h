#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "proto/constants.h"

namespace sluice {

using Tokens = std::span<const int32_t>;

// By page, what sets it apart beside its tokens: the request's salt for the first, and the digests
// of the tiles that start in it. Most pages have none.
using PageSalts = std::map<size_t, std::string>;

constexpr int RoundDown(int tokens, int unit) { return tokens / unit * unit; }

}  // namespace sluice
