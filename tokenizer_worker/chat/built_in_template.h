#pragma once

#include <string>

#include "common/json.h"

namespace sluice {

// Sluice's own chat template for a family whose makers publish a program and no template, by the
// model's config.json. Empty for any other.
std::string BuiltInTemplate(const json::object& config);

}  // namespace sluice
