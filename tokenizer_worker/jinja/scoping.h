#pragma once

#include "tokenizer_worker/jinja/syntax.h"

namespace sluice::jinja {

// Fills in Block::starts_undefined throughout a template.
//
// Jinja decides at compile time where a name comes from. If the first thing that a scope does with
// a name is to set it, outside any `if`, and no enclosing scope mentions it, then the template's
// variable of that name is never looked up: a loop or macro that reads it earlier finds nothing.
void ResolveScopes(Block& root);

}  // namespace sluice::jinja
