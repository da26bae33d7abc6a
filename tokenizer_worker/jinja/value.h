#pragma once

#include <concepts>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tokenizer_worker/jinja/budget.h"
#include "tokenizer_worker/jinja/text.h"

// The Python values that a template can hold. Containers are immutable and shared.
namespace sluice::jinja {

class Arguments;
class Dict;
class Object;
struct Sequence;

// Wide enough for every integer of a JSON document. Arithmetic that overflows it is an error.
using Int = __int128;

struct None {};

// A variable, attribute or item that does not exist. `name` is for error messages.
struct Undefined {
  Text name;
};

// A string marked `safe`. It matters without autoescaping too: `+` escapes the other operand.
struct Markup {
  Text text;
};

class Value {
 public:
  Value() = default;  // None.
  Value(Undefined undefined) : data_(std::move(undefined)) {}
  template <std::integral T>
  Value(T number)
      : data_(static_cast<std::conditional_t<std::same_as<T, bool>, bool, Int>>(number)) {}
  Value(Int number) : data_(number) {}
  Value(double number) : data_(number) {}
  Value(Text text) : data_(std::move(text)) {}
  Value(Markup markup) : data_(std::move(markup)) {}
  Value(std::shared_ptr<Sequence> sequence) : data_(std::move(sequence)) {}
  Value(std::shared_ptr<Dict> dict) : data_(std::move(dict)) {}
  Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}

  // Out of line: inlined at every use, they would be most of the engine's code.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // For None, Undefined, bool, Int, double and Markup.
  template <class T>
  bool Is() const {
    return std::holds_alternative<T>(data_);
  }
  bool IsInteger() const { return Is<Int>() || Is<bool>(); }
  bool IsNumber() const { return IsInteger() || Is<double>(); }

  // Null if the value is something else.
  const Text* text() const;
  const Sequence* sequence() const { return Pointee<Sequence>(); }
  const Dict* dict() const { return Pointee<Dict>(); }
  Object* object() const { return Pointee<Object>(); }

  // These throw an Error if the value is something else.
  const Text& AsText() const;
  Int AsInt() const;
  int64_t AsIndex() const;  // Clamped, far beyond any size, so that sums cannot overflow.
  double AsFloat() const;
  void RequireDefined() const;

  // `text`, marked safe if this value is.
  Value WithText(Text text) const;

  bool Truthy() const;
  size_t Length() const;
  std::string_view TypeName() const;  // Python's.
  int Depth() const;                  // How many containers deep it goes.

 private:
  template <class T>
  T* Pointee() const {
    const auto* pointer = std::get_if<std::shared_ptr<T>>(&data_);
    return pointer ? pointer->get() : nullptr;
  }

  std::variant<None, Undefined, bool, Int, double, Text, Markup, std::shared_ptr<Sequence>,
               std::shared_ptr<Dict>, std::shared_ptr<Object>>
      data_;
};

using Values = std::vector<Value>;

// Appends to a list whose length the template controls.
void Push(Values& values, Value value);

struct Sequence {
  // A generator is what `map`, `select` and their like return: it is true even when empty, has no
  // length and can be read only once. Its items are nevertheless computed up front.
  enum Kind { kList, kTuple, kRange, kKeys, kValues, kItems, kGenerator };

  bool indexable() const { return kind <= kRange; }

  Kind kind = kList;
  Values items;
  int depth = 1;
  mutable size_t consumed = 0;  // Of a generator.
  Allocation allocation;
};

Value MakeSequence(Sequence::Kind kind, Values items);
inline Value MakeList(Values items) { return MakeSequence(Sequence::kList, std::move(items)); }
inline Value MakeTuple(Values items) { return MakeSequence(Sequence::kTuple, std::move(items)); }

// Keeps the order of insertion.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  Dict() { allocation_.Grow(sizeof(Dict)); }

  const std::vector<Entry>& entries() const { return entries_; }
  int depth() const { return depth_; }
  const Value* Find(const Value& key) const;
  const Value* Find(std::string_view key) const;
  // For whoever builds the dict, before it is shared.
  void Set(Value key, Value value);

  // keys(), values() or items().
  Value View(Sequence::Kind kind) const;

 private:
  static constexpr size_t kMaxUnindexed = 16;

  // The index of the entry, or the number of entries.
  size_t Position(const Value& key) const;
  size_t Position(std::string_view key) const;

  std::vector<Entry> entries_;
  std::map<std::string, size_t, std::less<>> index_;  // Of the string keys past kMaxUnindexed.
  int depth_ = 1;
  Allocation allocation_;
};

bool IsHashable(const Value& value);

// Whatever has identity and behaviour: a function, a namespace, `loop`.
class Object {
 public:
  // `depth` is that of the values which the object keeps alive.
  explicit Object(std::string_view type_name, int depth = 0);
  virtual ~Object() = default;

  std::string_view type_name() const { return type_name_; }
  int depth() const { return depth_; }

  virtual Value Attribute(const Text& name) { return Undefined{name}; }
  virtual bool callable() const { return false; }
  virtual Value Call(Arguments& arguments);

 private:
  std::string_view type_name_;
  int depth_;
  Allocation allocation_;
};

Value MakeFunction(std::function<Value(Arguments&)> function, int captured_depth = 0);

// Python's iter(). Throws an Error if the value is not iterable.
class Iterator {
 public:
  explicit Iterator(Value iterable);
  std::optional<Value> Next();

 private:
  Value iterable_;
  size_t position_ = 0;
};

bool IsIterable(const Value& value);
Values Collect(const Value& iterable);

// Python's `==`.
bool Equal(const Value& left, const Value& right);

}  // namespace sluice::jinja
