#pragma once

#include <string_view>

#include "tokenizer_worker/jinja/syntax.h"

namespace sluice::jinja {

// Throws an Error, with `line` set to where the fault lies.
Program Parse(std::string_view source, int& line);

}  // namespace sluice::jinja
