#include "tokenizer_worker/jinja/value.h"

#include <algorithm>
#include <array>

#include "common/error.h"
#include "tokenizer_worker/jinja/unicode.h"

namespace sluice::jinja {
namespace {

// Bounding depth when containers are made bounds every recursion over them, destructors included.
int DepthAround(int inner) {
  if (inner >= kMaxValueDepth) {
    throw Error("values nest deeper than the limit of {} levels", kMaxValueDepth);
  }
  return inner + 1;
}

[[noreturn]] void ThrowExpected(std::string_view expected, const Value& value) {
  value.RequireDefined();
  throw Error("expected {}, but got a value of type {}", expected, value.TypeName());
}

bool SameBytes(std::string_view left, std::string_view right) {
  if (left.size() != right.size()) return false;
  SpendOnBytes(left.size());
  return left == right;
}

bool EqualSequences(const Sequence& left, const Sequence& right) {
  if (&left == &right) return true;
  const auto set_like = [](const Sequence& sequence) {
    return sequence.kind == Sequence::kKeys || sequence.kind == Sequence::kItems;
  };
  if (set_like(left) && set_like(right)) {
    return std::ranges::is_permutation(left.items, right.items, Equal);
  }
  return left.kind == right.kind && left.indexable() &&
         std::ranges::equal(left.items, right.items, Equal);
}

bool EqualDicts(const Dict& left, const Dict& right) {
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.Find(entry.first);
           return other && Equal(entry.second, *other);
         });
}

class Function : public Object {
 public:
  Function(std::function<Value(Arguments&)> function, int depth)
      : Object("function", depth), function_(std::move(function)) {}

  bool callable() const override { return true; }
  Value Call(Arguments& arguments) override { return function_(arguments); }

 private:
  std::function<Value(Arguments&)> function_;
};

}  // namespace

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

const Text* Value::text() const {
  if (const auto* markup = std::get_if<Markup>(&data_)) return &markup->text;
  return std::get_if<Text>(&data_);
}

const Text& Value::AsText() const {
  if (const Text* string = text()) return *string;
  ThrowExpected("a string", *this);
}

Int Value::AsInt() const {
  if (Is<Int>()) return std::get<Int>(data_);
  if (Is<bool>()) return std::get<bool>(data_);
  ThrowExpected("an integer", *this);
}

int64_t Value::AsIndex() const {
  constexpr Int kFar = Int{1} << 60;
  return static_cast<int64_t>(std::clamp(AsInt(), -kFar, kFar));
}

double Value::AsFloat() const {
  if (Is<double>()) return std::get<double>(data_);
  if (IsInteger()) return static_cast<double>(AsInt());
  ThrowExpected("a number", *this);
}

void Value::RequireDefined() const {
  const auto* undefined = std::get_if<Undefined>(&data_);
  if (!undefined) return;
  if (undefined->name.empty()) throw Error("an undefined value is used");
  throw Error("'{}' is undefined", undefined->name.view());
}

Value Value::WithText(Text text) const {
  if (Is<Markup>()) return Markup{std::move(text)};
  return text;
}

bool Value::Truthy() const {
  if (IsInteger()) return AsInt() != 0;
  if (Is<double>()) return AsFloat() != 0;
  if (text()) return !text()->empty();
  if (sequence()) return sequence()->kind == Sequence::kGenerator || !sequence()->items.empty();
  if (dict()) return !dict()->entries().empty();
  return object() != nullptr;
}

size_t Value::Length() const {
  if (text()) return CountChars(*text());
  if (sequence() && sequence()->kind != Sequence::kGenerator) return sequence()->items.size();
  if (dict()) return dict()->entries().size();
  if (Is<Undefined>()) return 0;
  throw Error("a value of type {} has no length", TypeName());
}

std::string_view Value::TypeName() const {
  static constexpr std::array kSequenceNames = {
      "list", "tuple", "range", "dict_keys", "dict_values", "dict_items", "generator"};
  static constexpr std::array kNames = {"NoneType", "Undefined", "bool",  "int",
                                        "float",    "str",       "Markup"};
  if (sequence()) return kSequenceNames[sequence()->kind];
  if (dict()) return "dict";
  if (object()) return object()->type_name();
  return kNames[data_.index()];
}

int Value::Depth() const {
  if (sequence()) return sequence()->depth;
  if (dict()) return dict()->depth();
  return object() ? object()->depth() : 0;
}

void Push(Values& values, Value value) {
  SpendSteps(1);
  if (values.size() == values.capacity()) RequireRoom(2 * values.size(), sizeof(Value));
  values.push_back(std::move(value));
}

Value MakeSequence(Sequence::Kind kind, Values items) {
  auto sequence = std::make_shared<Sequence>();
  sequence->allocation.Grow(sizeof(Sequence) + items.size() * sizeof(Value));
  int inner = 0;
  for (const Value& item : items) inner = std::max(inner, item.Depth());
  sequence->depth = DepthAround(inner);
  sequence->kind = kind;
  sequence->items = std::move(items);
  return sequence;
}

bool IsHashable(const Value& value) {
  SpendSteps(1);
  const Sequence* sequence = value.sequence();
  if (!sequence) return !value.dict();
  return sequence->kind == Sequence::kTuple && std::ranges::all_of(sequence->items, IsHashable);
}

size_t Dict::Position(std::string_view key) const {
  for (size_t i = 0; i < std::min(entries_.size(), kMaxUnindexed); ++i) {
    const Text* text = entries_[i].first.text();
    if (text && SameBytes(text->view(), key)) return i;
  }
  if (index_.empty()) return entries_.size();
  SpendOnBytes(key.size());
  const auto found = index_.find(key);
  return found == index_.end() ? entries_.size() : found->second;
}

size_t Dict::Position(const Value& key) const {
  if (key.text()) return Position(key.text()->view());
  if (!IsHashable(key)) throw Error("a value of type {} cannot be a key", key.TypeName());
  const auto matches = [&](const Entry& entry) { return Equal(entry.first, key); };
  return std::ranges::find_if(entries_, matches) - entries_.begin();
}

const Value* Dict::Find(const Value& key) const {
  const size_t position = Position(key);
  return position < entries_.size() ? &entries_[position].second : nullptr;
}

const Value* Dict::Find(std::string_view key) const {
  const size_t position = Position(key);
  return position < entries_.size() ? &entries_[position].second : nullptr;
}

void Dict::Set(Value key, Value value) {
  depth_ = std::max(depth_, DepthAround(std::max(key.Depth(), value.Depth())));
  const size_t position = Position(key);
  if (position < entries_.size()) {
    entries_[position].second = std::move(value);
    return;
  }
  allocation_.Grow(sizeof(Entry));
  if (position >= kMaxUnindexed && key.text()) {
    allocation_.Grow(sizeof(Entry) + key.text()->size());
    index_.emplace(key.text()->view(), position);
  }
  entries_.emplace_back(std::move(key), std::move(value));
}

Value Dict::View(Sequence::Kind kind) const {
  Values items;
  for (const auto& [key, value] : entries_) {
    if (kind == Sequence::kItems) {
      Push(items, MakeTuple({key, value}));
    } else {
      Push(items, kind == Sequence::kKeys ? key : value);
    }
  }
  return MakeSequence(kind, std::move(items));
}

Object::Object(std::string_view type_name, int depth)
    : type_name_(type_name), depth_(DepthAround(depth)) {
  allocation_.Grow(sizeof(Object) + 2 * sizeof(Value));  // About what the subclasses hold.
}

Value Object::Call(Arguments&) { throw Error("a value of type {} cannot be called", type_name_); }

Value MakeFunction(std::function<Value(Arguments&)> function, int captured_depth) {
  return std::shared_ptr<Object>(std::make_shared<Function>(std::move(function), captured_depth));
}

bool IsIterable(const Value& value) {
  return value.text() || value.sequence() || value.dict() || value.Is<Undefined>();
}

Iterator::Iterator(Value iterable) : iterable_(std::move(iterable)) {
  if (!IsIterable(iterable_)) {
    throw Error("a value of type {} is not iterable", iterable_.TypeName());
  }
}

std::optional<Value> Iterator::Next() {
  SpendSteps(1);
  if (const Sequence* sequence = iterable_.sequence()) {
    size_t& position = sequence->kind == Sequence::kGenerator ? sequence->consumed : position_;
    if (position < sequence->items.size()) return sequence->items[position++];
  } else if (const Dict* dict = iterable_.dict()) {
    if (position_ < dict->entries().size()) return dict->entries()[position_++].first;
  } else if (const Text* text = iterable_.text(); text && position_ < text->size()) {
    const size_t begin = position_;
    NextChar(text->view(), position_);
    return text->Sub(begin, position_);
  }
  return std::nullopt;
}

Values Collect(const Value& iterable) {
  Values items;
  Iterator iterator(iterable);
  while (std::optional<Value> item = iterator.Next()) Push(items, std::move(*item));
  return items;
}

bool Equal(const Value& left, const Value& right) {
  SpendSteps(1);
  if (left.text()) return right.text() && SameBytes(left.text()->view(), right.text()->view());
  if (left.IsInteger() && right.IsInteger()) return left.AsInt() == right.AsInt();
  if (left.IsNumber()) return right.IsNumber() && left.AsFloat() == right.AsFloat();
  if (left.sequence())
    return right.sequence() && EqualSequences(*left.sequence(), *right.sequence());
  if (left.dict()) return right.dict() && EqualDicts(*left.dict(), *right.dict());
  if (left.object()) return left.object() == right.object();
  return left.Is<None>() ? right.Is<None>() : right.Is<Undefined>();
}

}  // namespace sluice::jinja
