#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "tokenizer_worker/jinja/value.h"

namespace sluice::jinja {

// The arguments of one call. The callee takes its parameters in order, each by position or else by
// name, and the caller then refuses whatever is left.
class Arguments {
 public:
  using Keywords = std::vector<std::pair<Text, Value>>;

  Arguments() = default;
  explicit Arguments(Values positional) : positional_(std::move(positional)) {}

  void Add(Value value) { Push(positional_, std::move(value)); }
  void Add(Text name, Value value);

  bool has_positional() const { return next_ < positional_.size(); }

  std::optional<Value> TakeIfGiven(std::string_view name);
  Value Take(std::string_view name);  // Throws an Error if it is missing.
  Value Take(std::string_view name, Value otherwise);
  std::optional<Value> TakeKeyword(std::string_view name);
  Values TakePositional();
  Keywords TakeKeywords() { return std::exchange(keywords_, {}); }
  Arguments TakeAll() { return std::exchange(*this, {}); }

  // For passing the same arguments to many calls.
  Arguments Copy() const;

  void RefuseLeftovers(std::string_view callee) const;

 private:
  Values positional_;
  size_t next_ = 0;
  Keywords keywords_;
};

// A filter, a test or a method: it acts on a subject, with arguments.
using Builtin = Value (*)(const Value& subject, Arguments& arguments);
using BuiltinTable = std::map<std::string_view, Builtin>;

// Calls the entry `name` of `table`. `what` names the table's kind of entry, for errors.
Value CallBuiltin(const BuiltinTable& table, std::string_view what, std::string_view name,
                  const Value& subject, Arguments arguments);

}  // namespace sluice::jinja
