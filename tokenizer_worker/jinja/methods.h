#pragma once

#include <optional>
#include <string_view>

#include "tokenizer_worker/jinja/arguments.h"

// The methods of Python's str, list, tuple and dict.
namespace sluice::jinja {

// The method `name` bound to `subject`, if Python has one. One that would change its subject is
// Undefined, as in the sandbox. One that we lack fails when it is called.
std::optional<Value> FindMethod(const Value& subject, const Text& name);

Value CallMethod(const Value& subject, std::string_view name, Arguments arguments);

}  // namespace sluice::jinja
