#pragma once

#include <string_view>
#include <vector>

#include "tokenizer_worker/jinja/value.h"

// Python's operators. Each throws an Error where Python raises.
namespace sluice::jinja {

enum class Operator {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  // The comparisons, from here on.
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

std::string_view Spelling(Operator op);

Value Apply(Operator op, const Value& left, const Value& right);
Value Negate(const Value& value);
bool Less(const Value& left, const Value& right);

// Indices into `keys`: as they stand, or in the order of a stable sort.
std::vector<size_t> GivenOrder(const Values& keys);
std::vector<size_t> SortedOrder(const Values& keys, bool descending = false);

}  // namespace sluice::jinja
