#include "tokenizer_worker/jinja/format.h"

#include <cmath>

#include "common/error.h"
#include "tokenizer_worker/jinja/print.h"
#include "tokenizer_worker/jinja/string_algorithms.h"
#include "tokenizer_worker/jinja/unicode.h"

namespace sluice::jinja {
namespace {

constexpr int kMaxFieldNumber = 100'000;

struct Field {
  Text fill{" "};
  char align = 0;  // One of "<>^", or '=' to pad between sign and digits.
  char sign = '-';
  int width = 0;
  int precision = -1;
  char type = 0;
};

// Reads a format string from left to right.
class Reader {
 public:
  explicit Reader(Text text) : rest_(std::move(text)) {}

  const Text& rest() const { return rest_; }

  // The next character if it is one of `set`, else 0.
  char TakeOneOf(std::string_view set) {
    if (rest_.empty() || set.find(rest_.view()[0]) == std::string_view::npos) return 0;
    return Take(1).view()[0];
  }

  Text Take(size_t bytes) {
    SpendOnBytes(std::min(bytes, rest_.size()));
    return std::exchange(rest_, rest_.Sub(bytes)).Sub(0, bytes);
  }

  Text TakeUntil(std::string_view set) { return Take(rest_.view().find_first_of(set)); }

  int TakeNumber() {
    int number = 0;
    while (const char digit = TakeOneOf("0123456789")) {
      number = number * 10 + (digit - '0');
      if (number > kMaxFieldNumber) throw Error("a number in the format string is too large");
    }
    return number;
  }

  void TakeWidthAndPrecision(Field& field) {
    field.width = TakeNumber();
    if (TakeOneOf(".")) field.precision = TakeNumber();
  }

 private:
  Text rest_;
};

std::string Digits(const Value& value, const Field& field) {
  if (std::string_view("dxXo").find(field.type) != std::string_view::npos) {
    if (field.precision >= 0) throw Error("a precision is not supported for an integer");
    return fmt::format(fmt::runtime(std::string("{:") + field.type + "}"), value.AsInt());
  }
  std::string digits = fmt::format(fmt::runtime(std::string("{:.{}") + field.type + "}"),
                                   value.AsFloat(), field.precision < 0 ? 6 : field.precision);
  SpendSteps(2 * digits.size());  // Each may have taken a division of big numbers.
  return digits;
}

Text FormatField(const Value& value, const Field& field) {
  const bool is_string = field.type == 's';
  Text sign;
  Text body;
  if (is_string) {
    body = value.AsText();
    if (field.precision >= 0) body = body.Sub(0, OffsetOfChar(body, field.precision));
  } else {
    body = field.type ? Text(Digits(value, field)) : Repr(value);
    if (body.view().starts_with('-')) {
      sign = std::exchange(body, body.Sub(1)).Sub(0, 1);
    } else if (field.sign != '-') {
      sign = Text(std::string(1, field.sign));
    }
  }
  if (field.align == '=') {
    return sign + Pad(body, field.width - static_cast<int>(sign.size()), field.fill, Side::kLeft);
  }
  const bool flush_left = field.align == '<' || (!field.align && is_string);
  const Side side = field.align == '^' ? Side::kBoth : flush_left ? Side::kRight : Side::kLeft;
  return Pad(sign + body, field.width, field.fill, side);
}

// Reads what follows "%" or "%(key)", and formats `value` by it.
Text FormatPercentField(Reader& reader, const Value& value) {
  Field field{.align = '>'};
  bool zeros = false;
  while (const char flag = reader.TakeOneOf("-+ 0")) {
    if (flag == '-') field.align = '<';
    if (flag == '0') zeros = true;
    if (flag == '+' || (flag == ' ' && field.sign != '+')) field.sign = flag;
  }
  reader.TakeWidthAndPrecision(field);
  const char type = reader.TakeOneOf("srdixXoefg");
  if (!type) throw Error("a '%' conversion in the format string is not supported");
  field.type = type == 'i' ? 'd' : type == 'r' ? 's' : type;
  if (field.type == 's') return FormatField(type == 'r' ? Repr(value) : Str(value), field);
  if (zeros && field.align != '<') {
    field.fill = Text("0");
    field.align = '=';
  }
  if (field.type == 'd' && value.Is<double>() && std::abs(value.AsFloat()) < 1e38) {
    return FormatField(static_cast<Int>(value.AsFloat()), field);
  }
  return FormatField(value, field);
}

// Formats `value` by `spec`, which is what follows the colon in "{name:spec}".
Text FormatBraceField(const Value& value, const Text& spec) {
  if (spec.empty()) return Str(value);
  Reader reader(spec);
  Field field;
  const size_t second = OffsetOfChar(spec, 1);
  const bool has_fill = Reader(spec.Sub(second)).TakeOneOf("<>^=") != 0;
  if (has_fill) field.fill = reader.Take(second);
  field.align = reader.TakeOneOf("<>^=");
  if (const char sign = reader.TakeOneOf("+- ")) field.sign = sign;
  if (reader.TakeOneOf("0")) {
    if (!has_fill) field.fill = Text("0");
    if (!field.align && value.IsNumber()) field.align = '=';
  }
  reader.TakeWidthAndPrecision(field);
  field.type = reader.TakeOneOf("sdxXoefg");
  if (!field.type && !value.Is<double>()) field.type = value.text() ? 's' : 'd';
  if (!reader.rest().empty() || (!field.type && field.precision >= 0)) {
    throw Error("the format '{}' is not supported", spec.view());
  }
  return FormatField(value, field);
}

// The arguments of str.format, by the names that its fields give them.
class BraceArguments {
 public:
  explicit BraceArguments(Arguments& arguments) : positional_(arguments.TakePositional()) {
    for (const auto& [name, value] : arguments.TakeKeywords()) keywords_.Set(name, value);
  }

  const Value& Get(const Text& name) {
    Reader reader(name);
    const size_t index = name.empty() ? next_++ : reader.TakeNumber();
    if (reader.rest().empty()) {
      numbered_ = numbered_ || !name.empty();
      if (numbered_ && next_ > 0) throw Error("the format string mixes {{}} with numbered fields");
      if (index < positional_.size()) return positional_[index];
    } else if (const Value* value = keywords_.Find(name.view())) {
      return *value;
    }
    throw Error("no argument matches the field '{{{}}}' of the format string", name.view());
  }

 private:
  Values positional_;
  Dict keywords_;
  size_t next_ = 0;
  bool numbered_ = false;
};

}  // namespace

Text FormatPercent(const Text& format, const Value& values) {
  const bool several = values.sequence() && values.sequence()->kind == Sequence::kTuple;
  Iterator positional(several ? values : MakeTuple({values}));
  Reader reader(format);
  Text out;
  for (out += reader.TakeUntil("%"); reader.TakeOneOf("%"); out += reader.TakeUntil("%")) {
    if (reader.rest().view().starts_with('%')) {
      out += reader.Take(1);
    } else if (reader.TakeOneOf("(")) {
      const Text key = reader.TakeUntil(")");
      const Value* value = values.dict() ? values.dict()->Find(key.view()) : nullptr;
      if (!value || !reader.TakeOneOf(")")) throw Error("no value for '%({})'", key.view());
      out += FormatPercentField(reader, *value);
    } else {
      const std::optional<Value> value = positional.Next();
      if (!value) throw Error("the format string needs more values");
      out += FormatPercentField(reader, *value);
    }
  }
  if (!values.dict() && positional.Next()) throw Error("the format string leaves values unused");
  return out;
}

Text FormatBraces(const Text& format, Arguments& arguments) {
  BraceArguments values(arguments);
  Reader reader(format);
  Text out;
  for (out += reader.TakeUntil("{}"); !reader.rest().empty(); out += reader.TakeUntil("{}")) {
    const char brace = reader.TakeOneOf("{}");
    if (reader.rest().view().starts_with(brace)) {
      out += reader.Take(1);
      continue;
    }
    if (brace == '}') throw Error("the format string has a '}}' that closes nothing");
    Value value = values.Get(reader.TakeUntil("!:}"));
    if (reader.TakeOneOf("!")) {
      const char conversion = reader.TakeOneOf("rs");
      if (!conversion) throw Error("only the conversions !r and !s are supported");
      value = conversion == 'r' ? Repr(value) : Str(value);
    }
    const Text spec = reader.TakeOneOf(":") ? reader.TakeUntil("}") : Text();
    if (!reader.TakeOneOf("}")) throw Error("the format string has a '{{' that is not closed");
    out += FormatBraceField(value, spec);
  }
  return out;
}

}  // namespace sluice::jinja
