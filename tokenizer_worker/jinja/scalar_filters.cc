#include <charconv>
#include <cmath>
#include <cstdlib>

#include "common/error.h"
#include "tokenizer_worker/jinja/filters.h"
#include "tokenizer_worker/jinja/methods.h"
#include "tokenizer_worker/jinja/operators.h"
#include "tokenizer_worker/jinja/print.h"
#include "tokenizer_worker/jinja/string_algorithms.h"
#include "tokenizer_worker/jinja/unicode.h"

namespace sluice::jinja {
namespace {

Value Default(const Value& value, Arguments& args) {
  const Value otherwise = args.Take("default_value", Text());
  const bool if_false = args.Take("boolean", false).Truthy();
  return value.Is<Undefined>() || (if_false && !value.Truthy()) ? otherwise : value;
}

template <Case kCase>
Value CaseFilter(const Value& value, Arguments&) {
  return value.WithText(ChangeCase(Str(value), kCase));
}

// Unlike str.title(), words start only after white space, a hyphen or an opening bracket.
Value Title(const Value& value, Arguments&) {
  const Text text = Str(value);
  Text out;
  size_t word = 0;
  const auto flush = [&](size_t end) {
    const Text letters = text.Sub(word, end);
    const size_t second = OffsetOfChar(letters, 1);
    out += ChangeCase(letters.Sub(0, second), Case::kUpper);
    out += ChangeCase(letters.Sub(second), Case::kLower);
    word = end;
  };
  for (size_t end = 0; end < text.size();) {
    const char32_t c = NextChar(text.view(), end);
    if (IsSpace(c) || c == '-' || c == '(' || c == '{' || c == '[' || c == '<') flush(end);
  }
  flush(text.size());
  return out;
}

Value ReplaceFilter(const Value& value, Arguments& args) {
  const Text old = Str(args.Take("old"));
  const Text replacement = Str(args.Take("new"));
  const Value count = args.Take("count", {});
  return Replace(Str(value), old, replacement, count.Is<None>() ? -1 : count.AsIndex());
}

// An indent is given as a string or as a number of spaces.
Text IndentOf(const Value& width) {
  return width.text() ? *width.text() : Repeat(Text(" "), width.AsIndex());
}

Value Indent(const Value& value, Arguments& args) {
  const Text indent = IndentOf(args.Take("width", 4));
  const bool first = args.Take("first", false).Truthy();
  const bool blank = args.Take("blank", false).Truthy();
  const Values lines = SplitLines(value.AsText() + Text("\n"), /*keep_ends=*/false);
  Text out = first ? indent : Text();
  for (const Value& line : lines) {
    if (&line != lines.data()) {
      out += "\n";
      if (blank || line.Truthy()) out += indent;
    }
    out += line.AsText();
  }
  return value.WithText(out);
}

Value Truncate(const Value& value, Arguments& args) {
  const int64_t length = args.Take("length", 255).AsIndex();
  const bool within_words = args.Take("killwords", false).Truthy();
  const Value end = args.Take("end", Text("..."));
  const int64_t leeway = args.Take("leeway", 5).AsIndex();
  const int64_t room = length - static_cast<int64_t>(end.Length());
  if (room < 0 || leeway < 0) throw Error("'truncate' is given too small a length or leeway");
  if (static_cast<int64_t>(value.Length()) <= length + leeway) return value;
  Text kept = value.AsText().Sub(0, OffsetOfChar(value.AsText(), room));
  if (!within_words) kept = kept.Sub(0, FindLast(kept.view(), " "));
  return Apply(Operator::kAdd, value.WithText(kept), end);
}

Value WordCount(const Value& value, Arguments&) {
  const Text text = Str(value);
  SpendSteps(text.size());
  size_t count = 0;
  bool in_word = false;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t c = NextChar(text.view(), offset);
    const bool letter = IsLetter(c) || IsDecimal(c) || IsOtherNumber(c) || c == '_';
    count += letter && !in_word;
    in_word = letter;
  }
  return count;
}

Value Format(const Value& value, Arguments& args) {
  const Value format = value.WithText(Str(value));
  if (args.has_positional()) {
    return Apply(Operator::kModulo, format, MakeTuple(args.TakePositional()));
  }
  auto named = std::make_shared<Dict>();
  for (const auto& [name, item] : args.TakeKeywords()) named->Set(name, item);
  return Apply(Operator::kModulo, format, named->entries().empty() ? MakeTuple({}) : named);
}

Value ToJsonFilter(const Value& value, Arguments& args) {
  JsonStyle style;
  style.ensure_ascii = args.Take("ensure_ascii", false).Truthy();
  if (const Value indent = args.Take("indent", {}); !indent.Is<None>()) {
    style.indent = IndentOf(indent);
  }
  if (const Value separators = args.Take("separators", {}); !separators.Is<None>()) {
    const Values pair = Collect(separators);
    if (pair.size() != 2) throw Error("'separators' must be a pair of strings");
    style.item_separator = pair[0].AsText();
    style.key_separator = pair[1].AsText();
  } else {
    style.item_separator = Text(style.indent ? "," : ", ");
    style.key_separator = Text(": ");
  }
  style.sort_keys = args.Take("sort_keys", false).Truthy();
  return ToJson(value, style);
}

// What from_chars should read of a number: no spaces, leading plus or underscores between digits.
std::string NumberSpelling(const Text& text) {
  const Text stripped = Strip(text, {}, Side::kBoth);
  const std::string_view bytes = stripped.view();
  SpendSteps(bytes.size());
  const auto digit = [&](size_t i) {
    return i < bytes.size() && bytes[i] >= '0' && bytes[i] <= '9';
  };
  std::string spelling;
  for (size_t next = 0; next < bytes.size();) {
    const size_t i = next;
    const char32_t c = NextChar(bytes, next);
    if (c > 0x7F && IsDecimal(c)) throw Error("digits other than 0 to 9 are not supported");
    const bool plus = c == '+' && i == 0 && !bytes.starts_with("+-");
    if (!plus && !(c == '_' && i > 0 && digit(i - 1) && digit(next))) spelling += bytes[i];
  }
  return spelling;
}

// Python's float(), or nothing where that raises an error which the filters swallow.
std::optional<double> ToFloat(const Value& value) {
  value.RequireDefined();
  if (value.IsNumber()) return value.AsFloat();
  if (!value.text()) return std::nullopt;
  const std::string spelling = NumberSpelling(*value.text());
  const char* end = spelling.data() + spelling.size();
  double number = 0;
  if (spelling.empty() || std::from_chars(spelling.data(), end, number).ptr != end) return {};
  return std::strtod(spelling.c_str(), nullptr);  // Unlike from_chars, it overflows to infinity.
}

Int Truncated(double number) {
  if (!(std::abs(number) < 1e38)) throw Error("{} does not fit in an integer", number);
  return static_cast<Int>(number);
}

Value IntFilter(const Value& value, Arguments& args) {
  Value otherwise = args.Take("default", 0);
  if (value.IsInteger()) return value.AsInt();
  const std::optional<double> number = ToFloat(value);
  if (!number || std::isnan(*number)) return otherwise;
  const std::string spelling = value.text() ? NumberSpelling(*value.text()) : ".";
  if (spelling.find_first_not_of("-0123456789") != std::string::npos) return Truncated(*number);
  Int exact = 0;  // A double would lose the digits past its 53 bits.
  Truncated(*number);
  for (const char c : spelling) exact = c == '-' ? 0 : exact * 10 + (c - '0');
  return *number < 0 ? -exact : exact;
}

Value FloatFilter(const Value& value, Arguments& args) {
  const Value otherwise = args.Take("default", 0.0);
  const std::optional<double> number = ToFloat(value);
  return number ? *number : otherwise;
}

Value Round(const Value& value, Arguments& args) {
  const int64_t precision = args.Take("precision", 0).AsIndex();
  const Text method = args.Take("method", Text("common")).AsText();
  if (precision < 0 || precision > 22) throw Error("'round' supports precisions from 0 to 22");
  if (method.view() == "common") {
    if (value.IsInteger()) return value.AsInt();
    return std::strtod(fmt::format("{:.{}f}", value.AsFloat(), precision).c_str(), nullptr);
  }
  const bool up = method.view() == "ceil";
  if (!up && method.view() != "floor") throw Error("'round' has no method '{}'", method.view());
  const double scale = std::pow(10.0, precision);
  const double scaled = value.AsFloat() * scale;
  return static_cast<double>(Truncated(up ? std::ceil(scaled) : std::floor(scaled))) / scale;
}

Value Abs(const Value& value, Arguments&) {
  if (!value.IsInteger()) return std::abs(value.AsFloat());
  return value.AsInt() < 0 ? Negate(value) : value.AsInt();
}

Value Escape(const Value& value, Arguments&) { return Markup{EscapeHtml(value)}; }

}  // namespace

BuiltinTable ScalarFilters() {
  return {
      {"abs", Abs},
      {"capitalize", CaseFilter<Case::kCapitalized>},
      {"center",
       [](const Value& value, Arguments& args) {
         const Value width = args.Take("width", 80);
         return value.WithText(CallMethod(Str(value), "center", Arguments({width})).AsText());
       }},
      {"d", Default},
      {"default", Default},
      {"e", Escape},
      {"escape", Escape},
      {"float", FloatFilter},
      {"format", Format},
      {"indent", Indent},
      {"int", IntFilter},
      {"lower", CaseFilter<Case::kLower>},
      {"replace", ReplaceFilter},
      {"round", Round},
      {"safe", [](const Value& value, Arguments&) -> Value { return Markup{Str(value)}; }},
      {"string", [](const Value& value, Arguments&) { return value.WithText(Str(value)); }},
      {"title", Title},
      {"tojson", ToJsonFilter},
      {"trim",
       [](const Value& value, Arguments& args) {
         return value.WithText(Strip(Str(value), args.Take("chars", {}), Side::kBoth));
       }},
      {"truncate", Truncate},
      {"upper", CaseFilter<Case::kUpper>},
      {"wordcount", WordCount},
  };
}

}  // namespace sluice::jinja
