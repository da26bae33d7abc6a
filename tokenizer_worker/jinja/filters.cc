#include "tokenizer_worker/jinja/filters.h"

#include "tokenizer_worker/jinja/methods.h"
#include "tokenizer_worker/jinja/operators.h"
#include "tokenizer_worker/jinja/print.h"

namespace sluice::jinja {
namespace {

template <class T>
Value HasType(const Value& value, Arguments&) {
  return value.Is<T>();
}

template <bool kTruth>
Value IsBoolean(const Value& value, Arguments&) {
  return value.Is<bool>() && value.Truthy() == kTruth;
}

template <Operator kOperator>
Value Compares(const Value& value, Arguments& args) {
  return Apply(kOperator, value, args.Take("other"));
}

Value HasRemainder(const Value& value, const Value& divisor, int remainder) {
  return Equal(Apply(Operator::kModulo, value, divisor), remainder);
}

// Undefined has the methods of a sequence and of a function, if only to raise from them.
Value IsSequence(const Value& value, Arguments&) {
  return value.sequence() ? value.sequence()->indexable() : IsIterable(value);
}

Value IsCallable(const Value& value, Arguments&) {
  return value.Is<Undefined>() || (value.object() && value.object()->callable());
}

// Python's `is`, taking equal strings and numbers of one type to be the same object.
Value IsSameAs(const Value& value, Arguments& args) {
  const Value other = args.Take("other");
  if (value.sequence() || value.dict()) {
    return value.sequence() == other.sequence() && value.dict() == other.dict();
  }
  return !value.Is<Undefined>() && value.TypeName() == other.TypeName() && Equal(value, other);
}

const BuiltinTable& Tests() {
  using enum Operator;
  static const BuiltinTable table = {
      {"defined", [](const Value& v, Arguments&) -> Value { return !v.Is<Undefined>(); }},
      {"undefined", HasType<Undefined>},
      {"none", HasType<None>},
      {"boolean", HasType<bool>},
      {"true", IsBoolean<true>},
      {"false", IsBoolean<false>},
      {"integer", HasType<Int>},
      {"float", HasType<double>},
      {"escaped", HasType<Markup>},
      {"number", [](const Value& v, Arguments&) -> Value { return v.IsNumber(); }},
      {"string", [](const Value& v, Arguments&) -> Value { return v.text() != nullptr; }},
      {"mapping", [](const Value& v, Arguments&) -> Value { return v.dict() != nullptr; }},
      {"iterable", [](const Value& v, Arguments&) -> Value { return IsIterable(v); }},
      {"sequence", IsSequence},
      {"callable", IsCallable},
      {"sameas", IsSameAs},
      {"lower", [](const Value& v, Arguments&) { return CallMethod(Str(v), "islower", {}); }},
      {"upper", [](const Value& v, Arguments&) { return CallMethod(Str(v), "isupper", {}); }},
      {"even", [](const Value& v, Arguments&) { return HasRemainder(v, 2, 0); }},
      {"odd", [](const Value& v, Arguments&) { return HasRemainder(v, 2, 1); }},
      {"divisibleby",
       [](const Value& v, Arguments& args) { return HasRemainder(v, args.Take("num"), 0); }},
      {"in", Compares<kIn>},
      {"==", Compares<kEqual>},
      {"eq", Compares<kEqual>},
      {"equalto", Compares<kEqual>},
      {"!=", Compares<kNotEqual>},
      {"ne", Compares<kNotEqual>},
      {"<", Compares<kLess>},
      {"lt", Compares<kLess>},
      {"lessthan", Compares<kLess>},
      {"<=", Compares<kLessOrEqual>},
      {"le", Compares<kLessOrEqual>},
      {">", Compares<kGreater>},
      {"gt", Compares<kGreater>},
      {"greaterthan", Compares<kGreater>},
      {">=", Compares<kGreaterOrEqual>},
      {"ge", Compares<kGreaterOrEqual>},
  };
  return table;
}

}  // namespace

Value ApplyFilter(std::string_view name, const Value& subject, Arguments arguments) {
  static const BuiltinTable filters = [] {
    BuiltinTable all = ScalarFilters();
    all.merge(CollectionFilters());
    return all;
  }();
  return CallBuiltin(filters, "filter", name, subject, std::move(arguments));
}

bool ApplyTest(std::string_view name, const Value& subject, Arguments arguments) {
  return CallBuiltin(Tests(), "test", name, subject, std::move(arguments)).Truthy();
}

}  // namespace sluice::jinja
