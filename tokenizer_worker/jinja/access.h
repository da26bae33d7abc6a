#pragma once

#include "tokenizer_worker/jinja/value.h"

// Reaching into a value, by the rules of Jinja's immutable sandbox. What is missing is Undefined,
// but reaching into Undefined is an error.
namespace sluice::jinja {

// `subject.name`: a method or attribute, else an item. So `schema.items` is always the method.
Value GetAttribute(const Value& subject, const Text& name);

// `subject[key]`: an item, else a method or attribute.
Value GetItem(const Value& subject, const Value& key);

// `subject[start:stop:step]`, with None for a part that is left out.
Value GetSlice(const Value& subject, const Value& start, const Value& stop, const Value& step);

}  // namespace sluice::jinja
