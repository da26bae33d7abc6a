#pragma once

#include <string_view>

#include "common/json.h"

namespace sluice {

// The part of `root` that a JSON Schema's `$ref` names, such as "#/$defs/a%20b". Null if there is
// none, or if it is in another document.
const json::value* FindReference(const json::value& root, std::string_view reference);

}  // namespace sluice
