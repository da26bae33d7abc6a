#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/json.h"

namespace sluice {

// As the inside of a JSON string.
std::string EscapeJson(std::string_view text);

std::optional<json::value> TryParseJson(std::string_view text);

}  // namespace sluice
