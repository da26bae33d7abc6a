#pragma once

#include <string_view>

#include "tokenizer_worker/jinja/arguments.h"

// Jinja's filters and tests. An unknown one is an error only once it is reached, since published
// templates name filters of other engines in branches that are never taken.
namespace sluice::jinja {

// `subject | name(arguments)`
Value ApplyFilter(std::string_view name, const Value& subject, Arguments arguments);

// `subject is name(arguments)`
bool ApplyTest(std::string_view name, const Value& subject, Arguments arguments);

// The filters, in two halves: those on one string or number, and those on a collection.
BuiltinTable ScalarFilters();
BuiltinTable CollectionFilters();

}  // namespace sluice::jinja
