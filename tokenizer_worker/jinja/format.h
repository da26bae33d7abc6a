#pragma once

#include "tokenizer_worker/jinja/arguments.h"

// Python's two ways to format a string. Both know fill, alignment, sign, width and precision, and
// the types s, r, d, x, X, o, e, f and g.
namespace sluice::jinja {

// `format % values`
Text FormatPercent(const Text& format, const Value& values);

// `format.format(...)`
Text FormatBraces(const Text& format, Arguments& arguments);

}  // namespace sluice::jinja
