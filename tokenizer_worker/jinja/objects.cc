#include "tokenizer_worker/jinja/objects.h"

#include <chrono>
#include <ctime>

#include "common/utf8.h"
#include "tokenizer_worker/jinja/arguments.h"
#include "tokenizer_worker/jinja/print.h"
#include "tokenizer_worker/jinja/template.h"
#include "tokenizer_worker/jinja/unicode.h"

namespace sluice::jinja {
namespace {

std::shared_ptr<Dict> DictOf(Arguments& args) {
  auto dict = std::make_shared<Dict>();
  if (args.has_positional()) {
    const Value source = args.Take("mapping");
    source.RequireDefined();
    for (const Value& item :
         Collect(source.dict() ? source.dict()->View(Sequence::kItems) : source)) {
      const Values pair = Collect(item);
      if (pair.size() != 2) throw Error("a dict is made of pairs, not of {} items", pair.size());
      dict->Set(pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : args.TakeKeywords()) dict->Set(name, value);
  return dict;
}

Value MakeRange(Arguments& args) {
  const Values bounds = args.TakePositional();
  if (bounds.empty() || bounds.size() > 3) throw Error("range() takes one to three arguments");
  const Int start = bounds.size() > 1 ? bounds[0].AsInt() : 0;
  const Int stop = bounds[bounds.size() > 1 ? 1 : 0].AsInt();
  const Int step = bounds.size() > 2 ? bounds[2].AsInt() : 1;
  if (step == 0) throw Error("the step of range() cannot be zero");
  Values items;
  for (Int i = start; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRange) throw Error("range() passes the limit of {} items", kMaxRange);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return MakeSequence(Sequence::kRange, std::move(items));
}

Value MakeJoiner(Arguments& args) {
  const Text separator = args.Take("sep", Text(", ")).AsText();
  return MakeFunction([separator, used = false](Arguments&) mutable -> Value {
    return std::exchange(used, true) ? separator : Text();
  });
}

Value RaiseException(Arguments& args) {
  throw RaisedByTemplate("{}", Str(args.Take("message")).view());
}

// One directive of datetime.now().strftime(), whose time has microseconds but no zone.
std::string FormatTime(const std::string& directive, std::chrono::system_clock::time_point now) {
  if (directive == "%z" || directive == "%Z") return "";
  if (directive == "%f") {
    return fmt::format("{:06}", now.time_since_epoch() / std::chrono::microseconds(1) % 1'000'000);
  }
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);
  std::string text(128, '\0');
  text.resize(std::strftime(text.data(), text.size(), directive.c_str(), &local));
  if (text.empty() || !IsValidUtf8(text)) throw Error("strftime_now() cannot format its argument");
  return text;
}

Value StrftimeNow(Arguments& args) {
  const auto now = std::chrono::system_clock::now();
  Text rest = args.Take("format").AsText();
  Text out;
  for (size_t at = rest.view().find('%'); at != std::string::npos; at = rest.view().find('%')) {
    SpendSteps(100);
    const size_t letter = std::min(rest.view().find_first_not_of("-_^#0EO", at + 1), rest.size());
    out += rest.Sub(0, at);
    out.Append(FormatTime(std::string(rest.Sub(at, letter + 1).view()), now), rest.OriginAt(at));
    rest = rest.Sub(letter + 1);
  }
  SpendOnBytes(rest.size());
  return out + rest;
}

}  // namespace

Value Namespace::Attribute(const Text& name) {
  // The sandbox hides attributes that start with an underscore.
  const Value* value = name.view().starts_with('_') ? nullptr : attributes_->Find(name.view());
  return value ? *value : Undefined{name};
}

bool Loop::Has(size_t index) {
  if (drawing_) throw Error("the condition of a loop looks ahead in that loop");
  while (!exhausted_ && index >= items_.size()) {
    drawing_ = true;
    std::optional<Value> item = source_();
    drawing_ = false;
    exhausted_ = !item;
    if (exhausted_) break;
    items_allocation_.Grow(sizeof(Value));
    items_.push_back(std::move(*item));
  }
  return index < items_.size();
}

size_t Loop::Length() {
  Has(SIZE_MAX);
  return items_.size();
}

std::optional<Value> Loop::Advance() {
  if (!Has(position_)) return std::nullopt;
  return items_[position_++];
}

void Loop::Finish() {
  source_ = nullptr;
  items_ = Values();
}

Value Loop::Attribute(const Text& name) {
  if (!source_) throw Error("reading 'loop' after its loop has ended is not supported");
  const std::string attribute(name.view());
  const auto is = [&](std::string_view word) { return attribute == word; };
  if (is("index")) return position_;
  if (is("index0")) return position_ - 1;
  if (is("first")) return position_ == 1;
  if (is("last")) return !Has(position_);
  if (is("length")) return Length();
  if (is("revindex")) return Length() - position_ + 1;
  if (is("revindex0")) return Length() - position_;
  if (is("previtem") && position_ > 1) return items_[position_ - 2];
  if (is("nextitem") && Has(position_)) return items_[position_];
  if (is("depth")) return 1;
  if (is("depth0")) return 0;
  if (is("changed")) throw Error("loop.changed is not supported: compare with loop.previtem");
  if (!is("cycle")) return Undefined{name};
  return MakeFunction([index = position_ - 1](Arguments& args) {
    const Values choices = args.TakePositional();
    if (choices.empty()) throw Error("loop.cycle() has nothing to cycle through");
    return choices[index % choices.size()];
  });
}

Globals::Globals() {
  const auto define = [&](std::string_view name, std::function<Value(Arguments&)> function) {
    functions_.Set(Text(name), MakeFunction(std::move(function)));
  };
  define("dict", DictOf);
  define("joiner", MakeJoiner);
  define("namespace", [this](Arguments& args) {
    return std::shared_ptr<Object>(
        namespaces_.emplace_back(std::make_shared<Namespace>(DictOf(args))));
  });
  define("raise_exception", RaiseException);
  define("range", MakeRange);
  define("strftime_now", StrftimeNow);
  for (const char* name : {"cycler", "lipsum"}) {
    define(name, [name](Arguments&) -> Value { throw Error("{}() is not supported", name); });
  }
}

Globals::~Globals() {
  for (const std::shared_ptr<Namespace>& space : namespaces_) space->Clear();
}

}  // namespace sluice::jinja
