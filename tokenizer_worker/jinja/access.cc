#include "tokenizer_worker/jinja/access.h"

#include <algorithm>

#include "common/error.h"
#include "tokenizer_worker/jinja/methods.h"
#include "tokenizer_worker/jinja/unicode.h"

namespace sluice::jinja {
namespace {

Value CharAt(const Value& subject, int64_t index) {
  const Text& text = *subject.text();
  const size_t begin = OffsetOfChar(text, index);
  const size_t end = index == -1 ? text.size() : OffsetOfChar(text, index + 1);
  if (begin == end) return Undefined{};
  return subject.WithText(text.Sub(begin, end));
}

Values SliceItems(const Values& items, const Value& start, const Value& stop, int64_t step) {
  const int64_t size = items.size();
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto resolve = [&](const Value& bound, int64_t otherwise) {
    if (bound.Is<None>()) return otherwise;
    const int64_t index = bound.AsIndex();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const int64_t begin = resolve(start, step > 0 ? lowest : highest);
  const int64_t end = resolve(stop, step > 0 ? highest : lowest);
  Values slice;
  for (int64_t i = begin; step > 0 ? i < end : i > end; i += step) Push(slice, items[i]);
  return slice;
}

Text SliceText(const Text& text, const Value& start, const Value& stop, int64_t step) {
  if (step == 1) {
    return text.Sub(start.Is<None>() ? 0 : OffsetOfChar(text, start.AsIndex()),
                    stop.Is<None>() ? text.size() : OffsetOfChar(text, stop.AsIndex()));
  }
  Text slice;
  for (const Value& c : SliceItems(Collect(text), start, stop, step)) slice += *c.text();
  return slice;
}

}  // namespace

Value GetAttribute(const Value& subject, const Text& name) {
  subject.RequireDefined();
  if (subject.object()) return subject.object()->Attribute(name);
  if (std::optional<Value> method = FindMethod(subject, name)) return std::move(*method);
  if (const Value* item = subject.dict() ? subject.dict()->Find(name.view()) : nullptr)
    return *item;
  return Undefined{name};
}

Value GetItem(const Value& subject, const Value& key) {
  subject.RequireDefined();
  if (subject.dict() && IsHashable(key)) {
    if (const Value* item = subject.dict()->Find(key)) return *item;
  }
  if (key.text()) return GetAttribute(subject, *key.text());
  if (!key.IsInteger()) return Undefined{};
  if (subject.text()) return CharAt(subject, key.AsIndex());
  if (const Sequence* sequence = subject.sequence(); sequence && sequence->indexable()) {
    const int64_t size = sequence->items.size();
    const int64_t index = key.AsIndex() + (key.AsIndex() < 0 ? size : 0);
    if (index >= 0 && index < size) return sequence->items[index];
  }
  return Undefined{};
}

Value GetSlice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  subject.RequireDefined();
  const int64_t stride = step.Is<None>() ? 1 : step.AsIndex();
  if (stride == 0) throw Error("the step of a slice cannot be zero");
  if (subject.text()) return subject.WithText(SliceText(*subject.text(), start, stop, stride));
  const Sequence* sequence = subject.sequence();
  if (!sequence || !sequence->indexable()) {
    throw Error("a value of type {} cannot be sliced", subject.TypeName());
  }
  return MakeSequence(sequence->kind, SliceItems(sequence->items, start, stop, stride));
}

}  // namespace sluice::jinja
