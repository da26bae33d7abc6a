#include "tokenizer_worker/jinja/arguments.h"

#include "common/error.h"

namespace sluice::jinja {

void Arguments::Add(Text name, Value value) {
  if (TakeKeyword(name.view())) throw Error("the argument '{}' is given twice", name.view());
  keywords_.emplace_back(std::move(name), std::move(value));
}

std::optional<Value> Arguments::TakeKeyword(std::string_view name) {
  for (auto it = keywords_.begin(); it != keywords_.end(); ++it) {
    SpendOnBytes(name.size());
    if (it->first.view() != name) continue;
    Value value = std::move(it->second);
    keywords_.erase(it);
    return value;
  }
  return std::nullopt;
}

std::optional<Value> Arguments::TakeIfGiven(std::string_view name) {
  if (has_positional()) return std::move(positional_[next_++]);
  return TakeKeyword(name);
}

Value Arguments::Take(std::string_view name) {
  std::optional<Value> value = TakeIfGiven(name);
  if (!value) throw Error("the argument '{}' is missing", name);
  return std::move(*value);
}

Value Arguments::Take(std::string_view name, Value otherwise) {
  return TakeIfGiven(name).value_or(std::move(otherwise));
}

Values Arguments::TakePositional() {
  positional_.erase(positional_.begin(), positional_.begin() + std::exchange(next_, 0));
  return std::exchange(positional_, {});
}

Arguments Arguments::Copy() const {
  SpendSteps(positional_.size() + keywords_.size());
  return *this;
}

void Arguments::RefuseLeftovers(std::string_view callee) const {
  if (has_positional()) throw Error("'{}' is given more arguments than it supports", callee);
  if (!keywords_.empty()) {
    throw Error("'{}' does not support the argument '{}' here", callee, keywords_[0].first.view());
  }
}

Value CallBuiltin(const BuiltinTable& table, std::string_view what, std::string_view name,
                  const Value& subject, Arguments arguments) {
  const auto found = table.find(name);
  if (found == table.end()) throw Error("the {} '{}' is not supported", what, name);
  SpendSteps(2);
  const Builtin builtin = found->second;
  Value result = builtin(subject, arguments);
  arguments.RefuseLeftovers(name);
  return result;
}

}  // namespace sluice::jinja
