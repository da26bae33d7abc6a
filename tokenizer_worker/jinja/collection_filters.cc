#include <algorithm>

#include "common/error.h"
#include "tokenizer_worker/jinja/access.h"
#include "tokenizer_worker/jinja/filters.h"
#include "tokenizer_worker/jinja/operators.h"
#include "tokenizer_worker/jinja/print.h"
#include "tokenizer_worker/jinja/string_algorithms.h"
#include "tokenizer_worker/jinja/unicode.h"

namespace sluice::jinja {
namespace {

Value MakeGenerator(Values items) { return MakeSequence(Sequence::kGenerator, std::move(items)); }

// Follows an `attribute` argument such as "function.name" or "parts.0". None is the item itself.
Value Follow(Value item, const Value& path, const Value& otherwise = {}) {
  if (path.Is<None>()) return item;
  for (const Value& part :
       path.text() ? Split(*path.text(), Text("."), -1, Side::kLeft) : Values{path}) {
    const bool is_index = part.text() && part.Truthy() &&
                          part.text()->view().find_first_not_of("0123456789") == std::string::npos;
    item = GetItem(item, is_index ? ApplyFilter("int", part, {}) : part);
    if (item.Is<Undefined>() && !otherwise.Is<None>()) item = otherwise;
  }
  return item;
}

Value SortKey(const Value& value, bool case_sensitive) {
  return value.text() && !case_sensitive ? ChangeCase(*value.text(), Case::kLower) : value;
}

// Takes the arguments `case_sensitive` and `attribute`, and gives each item's key by them.
Values TakeKeys(const Values& items, Arguments& args) {
  const bool case_sensitive = args.Take("case_sensitive", false).Truthy();
  const Value path = args.Take("attribute", {});
  Values keys;
  for (const Value& item : items) Push(keys, SortKey(Follow(item, path), case_sensitive));
  return keys;
}

Value SortedBy(const Values& items, const Values& keys, bool descending) {
  Values sorted;
  for (const size_t i : SortedOrder(keys, descending)) Push(sorted, items[i]);
  return MakeList(std::move(sorted));
}

Value Sort(const Value& value, Arguments& args) {
  const bool descending = args.Take("reverse", false).Truthy();
  const bool case_sensitive = args.Take("case_sensitive", false).Truthy();
  const Value attribute = args.Take("attribute", {});
  const Values paths =
      attribute.text() ? Split(*attribute.text(), Text(","), -1, Side::kLeft) : Values{attribute};
  const Values items = Collect(value);
  Values keys;
  for (const Value& item : items) {
    Values key;
    for (const Value& path : paths) Push(key, SortKey(Follow(item, path), case_sensitive));
    Push(keys, MakeList(std::move(key)));
  }
  return SortedBy(items, keys, descending);
}

Values PairsOf(const Value& value) {
  value.RequireDefined();
  if (!value.dict()) throw Error("expected a dict, but got a value of type {}", value.TypeName());
  return Collect(value.dict()->View(Sequence::kItems));
}

Value DictSort(const Value& value, Arguments& args) {
  const bool case_sensitive = args.Take("case_sensitive", false).Truthy();
  const Text by = args.Take("by", Text("key")).AsText();
  if (by.view() != "key" && by.view() != "value") throw Error("'by' must be 'key' or 'value'");
  const int position = by.view() == "value";
  const Values pairs = PairsOf(value);
  Values keys;
  for (const Value& pair : pairs) Push(keys, SortKey(GetItem(pair, position), case_sensitive));
  return SortedBy(pairs, keys, args.Take("reverse", false).Truthy());
}

Value Unique(const Value& value, Arguments& args) {
  const Values items = Collect(value);
  const Values keys = TakeKeys(items, args);
  Dict seen;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!seen.Find(keys[i])) seen.Set(keys[i], items[i]);
  }
  return MakeGenerator(Collect(seen.View(Sequence::kValues)));
}

template <bool kLargest>
Value Extreme(const Value& value, Arguments& args) {
  const Values items = Collect(value);
  const Values keys = TakeKeys(items, args);
  if (items.empty()) return Undefined{};
  const auto best =
      kLargest ? std::ranges::max_element(keys, Less) : std::ranges::min_element(keys, Less);
  return items[best - keys.begin()];
}

Value Sum(const Value& value, Arguments& args) {
  const Value path = args.Take("attribute", {});
  Value sum = args.Take("start", 0);
  for (const Value& item : Collect(value)) sum = Apply(Operator::kAdd, sum, Follow(item, path));
  return sum;
}

Value JoinFilter(const Value& value, Arguments& args) {
  const Text separator = Str(args.Take("d", Text()));
  const Value path = args.Take("attribute", {});
  Values items = Collect(value);
  for (Value& item : items) item = Str(Follow(item, path));
  return Join(separator, items);
}

// `map` and the `select` family treat anything false, None included, as empty.
Values ItemsOrNothing(const Value& value) { return value.Truthy() ? Collect(value) : Values(); }

Value Map(const Value& value, Arguments& args) {
  thread_local int depth = 0;  // map('map', 'map', ...) recurses once for each argument.
  const Descent descent(depth, kMaxValueDepth, "'map' filters");
  Values items = ItemsOrNothing(value);
  if (args.has_positional()) {
    const std::string filter(args.Take("filter").AsText().view());
    const Arguments rest = args.TakeAll();
    for (Value& item : items) item = ApplyFilter(filter, item, rest.Copy());
  } else {
    const Value path = args.Take("attribute");
    const Value otherwise = args.Take("default", {});
    for (Value& item : items) item = Follow(item, path, otherwise);
  }
  return MakeGenerator(std::move(items));
}

template <bool kKeepIf, bool kByAttribute>
Value Select(const Value& value, Arguments& args) {
  const Value path = kByAttribute ? args.Take("attribute") : Value();
  const bool has_test = args.has_positional();
  const std::string test(has_test ? args.Take("test").AsText().view() : "");
  const Arguments rest = args.TakeAll();
  Values kept;
  for (const Value& item : ItemsOrNothing(value)) {
    const Value tested = Follow(item, path);
    const bool passes = has_test ? ApplyTest(test, tested, rest.Copy()) : tested.Truthy();
    if (passes == kKeepIf) Push(kept, item);
  }
  return MakeGenerator(std::move(kept));
}

Value Last(const Value& value, Arguments&) {
  if (value.text() || (value.sequence() && value.sequence()->indexable())) {
    return GetItem(value, -1);
  }
  return value.Length() == 0 ? Undefined{} : Collect(value).back();
}

Value Reverse(const Value& value, Arguments&) {
  if (value.text()) return GetSlice(value, {}, {}, -1);
  Values items = Collect(value);
  std::reverse(items.begin(), items.end());
  const bool was_generator = value.sequence() && value.sequence()->kind == Sequence::kGenerator;
  return was_generator ? MakeList(std::move(items)) : MakeGenerator(std::move(items));
}

Value Batch(const Value& value, Arguments& args) {
  const int64_t size = args.Take("linecount").AsIndex();
  const Value fill = args.Take("fill_with", {});
  if (size < 1) throw Error("a batch must have at least one item");
  Values batches;
  Values batch;
  for (const Value& item : Collect(value)) {
    if (std::ssize(batch) == size) Push(batches, MakeList(std::exchange(batch, {})));
    Push(batch, item);
  }
  if (!batch.empty()) {
    while (!fill.Is<None>() && std::ssize(batch) < size) Push(batch, fill);
    Push(batches, MakeList(std::move(batch)));
  }
  return MakeGenerator(std::move(batches));
}

Value Length(const Value& value, Arguments&) { return value.Length(); }

}  // namespace

BuiltinTable CollectionFilters() {
  return {
      {"batch", Batch},
      {"count", Length},
      {"dictsort", DictSort},
      {"first",
       [](const Value& value, Arguments&) { return Iterator(value).Next().value_or(Undefined{}); }},
      {"items",
       [](const Value& value, Arguments&) {
         return MakeGenerator(value.Is<Undefined>() ? Values() : PairsOf(value));
       }},
      {"join", JoinFilter},
      {"last", Last},
      {"length", Length},
      {"list", [](const Value& value, Arguments&) { return MakeList(Collect(value)); }},
      {"map", Map},
      {"max", Extreme<true>},
      {"min", Extreme<false>},
      {"reject", Select<false, false>},
      {"rejectattr", Select<false, true>},
      {"reverse", Reverse},
      {"select", Select<true, false>},
      {"selectattr", Select<true, true>},
      {"sort", Sort},
      {"sum", Sum},
      {"unique", Unique},
  };
}

}  // namespace sluice::jinja
