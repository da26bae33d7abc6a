#include "tokenizer_worker/jinja/print.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "common/error.h"
#include "tokenizer_worker/jinja/operators.h"
#include "tokenizer_worker/jinja/unicode.h"

namespace sluice::jinja {
namespace {

// Appends `text` to `out`, with each character replaced by `escape(c)` unless that is empty.
template <class Escape>
void AppendEscaped(const Text& text, Text& out, Escape escape) {
  SpendSteps(text.size() / 4);
  size_t copied = 0;
  for (size_t end = 0; end < text.size();) {
    const size_t begin = end;
    const std::string spelling = escape(NextChar(text.view(), end));
    if (spelling.empty()) continue;
    out += text.Sub(copied, begin);
    out.Append(spelling, text.OriginAt(begin));
    copied = end;
  }
  out += text.Sub(copied);
}

// The shortest digits that read back as `number`, with an exponent outside [1e-4, 1e16).
std::string FloatRepr(double number) {
  if (std::isnan(number)) return "nan";
  if (std::isinf(number)) return number < 0 ? "-inf" : "inf";
  const bool fixed = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  std::array<char, 32> digits{};
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  return fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

void AppendStringRepr(const Text& text, Text& out) {
  const auto has = [&](char c) { return text.view().find(c) != std::string_view::npos; };
  const std::string quote = has('\'') && !has('"') ? "\"" : "'";
  out += quote;
  AppendEscaped(text, out, [&](uint32_t c) -> std::string {
    if (c == '\\' || c == static_cast<uint32_t>(quote[0])) return "\\" + Encode(c);
    if (c == '\n') return "\\n";
    if (c == '\r') return "\\r";
    if (c == '\t') return "\\t";
    if (IsPrintable(c)) return {};
    if (c <= 0xFF) return fmt::format("\\x{:02x}", c);
    return c <= 0xFFFF ? fmt::format("\\u{:04x}", c) : fmt::format("\\U{:08x}", c);
  });
  out += quote;
}

void AppendRepr(const Value& value, Text& out);

void AppendSequenceRepr(const Value& value, Text& out) {
  const Sequence& sequence = *value.sequence();
  const bool tuple = sequence.kind == Sequence::kTuple;
  if (!sequence.indexable()) (out += value.TypeName()) += "(";
  out += tuple ? "(" : "[";
  for (const Value& item : sequence.items) {
    if (&item != sequence.items.data()) out += ", ";
    AppendRepr(item, out);
  }
  if (tuple && sequence.items.size() == 1) out += ",";
  out += tuple ? ")" : "]";
  if (!sequence.indexable()) out += ")";
}

void AppendRepr(const Value& value, Text& out) {
  const Sequence* sequence = value.sequence();
  if (value.Is<Markup>()) {
    AppendStringRepr(*value.text(), out += "Markup(");
    out += ")";
  } else if (value.text()) {
    AppendStringRepr(*value.text(), out);
  } else if (value.Is<Undefined>()) {
    out += "Undefined";
  } else if (value.Is<None>()) {
    out += "None";
  } else if (value.Is<bool>()) {
    out += value.Truthy() ? "True" : "False";
  } else if (value.Is<Int>()) {
    out += fmt::format("{}", value.AsInt());
  } else if (value.Is<double>()) {
    out += FloatRepr(value.AsFloat());
  } else if (const Dict* dict = value.dict()) {
    out += "{";
    for (const Dict::Entry& entry : dict->entries()) {
      if (&entry != dict->entries().data()) out += ", ";
      AppendRepr(entry.first, out);
      AppendRepr(entry.second, out += ": ");
    }
    out += "}";
  } else if (sequence && sequence->kind != Sequence::kRange &&
             sequence->kind != Sequence::kGenerator) {
    AppendSequenceRepr(value, out);
  } else {  // For most of these Python would print an address.
    throw Error("printing a value of type {} is not supported", value.TypeName());
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void Write(const Value& value, int level) {
    const Sequence* sequence = value.sequence();
    if (value.text()) {
      WriteString(*value.text());
    } else if (value.dict()) {
      WriteObject(*value.dict(), level);
    } else if (sequence && sequence->kind <= Sequence::kTuple) {
      out_ += "[";
      for (const Value& item : sequence->items) {
        StartItem(&item == sequence->items.data(), level + 1);
        Write(item, level + 1);
      }
      if (!sequence->items.empty()) BreakLine(level);
      out_ += "]";
    } else {
      out_ += Scalar(value);
    }
  }

 private:
  static std::string Scalar(const Value& value) {
    if (value.Is<None>()) return "null";
    if (value.Is<bool>()) return value.Truthy() ? "true" : "false";
    if (value.Is<Int>()) return fmt::format("{}", value.AsInt());
    value.RequireDefined();
    if (!value.Is<double>()) throw Error("a value of type {} has no JSON form", value.TypeName());
    const double number = value.AsFloat();
    if (std::isnan(number)) return "NaN";
    if (std::isinf(number)) return number < 0 ? "-Infinity" : "Infinity";
    return FloatRepr(number);
  }

  void WriteString(const Text& text) {
    out_ += "\"";
    AppendEscaped(text, out_, [&](uint32_t c) -> std::string {
      if (c >= ' ' && c != '"' && c != '\\' && (c < 0x7F || !style_.ensure_ascii)) return {};
      const size_t named = std::u32string_view(U"\"\\\b\f\n\r\t").find(c);
      if (named != std::u32string_view::npos) return {'\\', "\"\\bfnrt"[named]};
      if (c <= 0xFFFF) return fmt::format("\\u{:04x}", c);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (c >> 10), 0xDC00 + (c & 0x3FF));
    });
    out_ += "\"";
  }

  void WriteObject(const Dict& dict, int level) {
    Values keys;
    for (const Dict::Entry& entry : dict.entries()) keys.push_back(entry.first);
    out_ += "{";
    bool first = true;
    for (const size_t i : style_.sort_keys ? SortedOrder(keys) : GivenOrder(keys)) {
      StartItem(std::exchange(first, false), level + 1);
      WriteString(keys[i].text() ? *keys[i].text() : Text(Scalar(keys[i])));
      out_ += style_.key_separator;
      Write(dict.entries()[i].second, level + 1);
    }
    if (!first) BreakLine(level);
    out_ += "}";
  }

  void StartItem(bool first, int level) {
    if (!first) out_ += style_.item_separator;
    BreakLine(level);
  }

  void BreakLine(int level) {
    if (style_.indent) (out_ += "\n") += Repeat(*style_.indent, level);
  }

  const JsonStyle& style_;
  Text& out_;
};

}  // namespace

Text Repr(const Value& value) {
  Text out;
  AppendRepr(value, out);
  return out;
}

Text Str(const Value& value) {
  if (value.text()) return *value.text();
  return value.Is<Undefined>() ? Text() : Repr(value);
}

Text ToJson(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(style, out).Write(value, 0);
  return out;
}

Text EscapeHtml(const Value& value) {
  if (value.Is<Markup>()) return *value.text();
  Text out;
  AppendEscaped(Str(value), out, [](char32_t c) -> std::string {
    static constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const size_t index = std::u32string_view(U"&<>'\"").find(c);
    return index < kEntities.size() ? kEntities[index] : "";
  });
  return out;
}

}  // namespace sluice::jinja
