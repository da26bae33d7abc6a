#pragma once

#include <string_view>
#include <vector>

#include "common/json.h"

// What the normalizer, pre-tokenizer, post-processor and decoder of tokenizer.json have in common.
namespace sluice {

// The steps of the component `name`, in order. A "Sequence" keeps its own under `list_name`.
std::vector<const json::object*> ComponentSteps(const json::object& file, std::string_view name,
                                                std::string_view list_name);

// The string that a "Replace" step looks for. Not empty.
std::string_view ReplacedString(const json::object& step);

enum class PrependScheme { kAlways, kFirst, kNever };

// Which stretches of text a "Metaspace" step puts a space before.
PrependScheme ReadPrependScheme(const json::object& step);

}  // namespace sluice
