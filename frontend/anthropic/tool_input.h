#pragma once

#include <string_view>

#include "common/json.h"

namespace sluice::frontend::anthropic {

// A call's arguments as the object that a `tool_use` block must hold. Of arguments that were cut
// short, it keeps the whole values, as the SDK does when it reads them from a stream.
json::object ToolInput(std::string_view arguments);

}  // namespace sluice::frontend::anthropic
