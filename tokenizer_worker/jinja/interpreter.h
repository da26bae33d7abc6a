#pragma once

#include "tokenizer_worker/jinja/syntax.h"

namespace sluice::jinja {

// Renders `program`. Throws an Error, with `line` set to where the fault lies.
Text Interpret(const Program& program, const Dict& variables, int& line);

}  // namespace sluice::jinja
