#include "tokenizer_worker/parsers/json_call.h"

#include <utility>

#include "tokenizer_worker/parsers/json_text.h"
#include "tokenizer_worker/parsers/tool_schema.h"

namespace sluice {
namespace {

// Empty unless `token` is a string.
std::string Unquote(std::string_view token) {
  const std::optional<json::value> value = TryParseJson(token);
  return value && value->is_string() ? std::string(value->get_string()) : std::string();
}

}  // namespace

bool JsonCallReader::Step(char c) {
  if (state_ == State::kEnded) return false;
  // No JSON has this outside a string: it is the closing tag, come early.
  if (c == '<' && !in_string_) return Close();
  switch (state_) {
    case State::kBeforeObject:
      if (c == '{') state_ = State::kBeforeKey;
      return c == '{' || IsWhitespace(c);
    case State::kBeforeKey:
      if (IsWhitespace(c) || c == ',') return true;
      if (c != '"') {
        Close();
        return c == '}' && started();
      }
      state_ = State::kKey;
      [[fallthrough]];
    case State::kKey:
      return !Scan(c) || EndKey();
    case State::kBeforeValue:
      if (IsWhitespace(c) || c == ':') return true;
      state_ = State::kValue;
      streaming_ = c == '{' && InArguments();
      [[fallthrough]];
    default:
      // A number or a word ends only with the byte after it.
      if (depth_ == 0 && !in_string_ && (c == ',' || c == '}')) return EndValue() && Step(c);
      const bool ended = Scan(c);
      if (streaming_) WriteArguments(std::exchange(token_, {}));
      return !ended || EndValue();
  }
}

void JsonCallReader::Finish(bool cut) {
  if (!cut && state_ != State::kEnded) Close();
}

// Adds `c` to the token, and returns whether that ends a string, an object or an array.
bool JsonCallReader::Scan(char c) {
  if (in_string_) {
    const bool control = static_cast<unsigned char>(c) < ' ' && !escaped_;
    token_ += control ? EscapeJson({&c, 1}) : std::string(1, c);
    in_string_ = escaped_ || c != '"';
    escaped_ = !escaped_ && c == '\\';
    return !in_string_ && depth_ == 0;
  }
  token_ += c;
  in_string_ = c == '"';
  if (c == '{' || c == '[') ++depth_;
  if ((c != '}' && c != ']') || depth_ == 0) return false;
  return --depth_ == 0;
}

bool JsonCallReader::EndKey() {
  key_ = Unquote(std::exchange(token_, {}));
  state_ = State::kBeforeValue;
  return started() || InArguments() || key_ == "name" || key_ == "type" || key_ == "id";
}

bool JsonCallReader::EndValue() {
  const std::string token = std::exchange(token_, {});
  state_ = State::kBeforeKey;
  if (key_ == "name" && !started()) {
    const std::string name = Unquote(token);
    if (name.empty() || (tools_ != nullptr && FindTool(*tools_, name) == nullptr)) return false;
    Start(name);
    Write(early_arguments_);
  } else if (InArguments()) {
    // An object in a string, as OpenAI's API has it.
    const std::string inner = Unquote(token);
    if (Trimmed(inner).starts_with('{')) WriteArguments(inner);
  }
  return true;
}

// Always false, as the byte that ends a call this way is not its own.
bool JsonCallReader::Close() {
  state_ = State::kEnded;
  if (!started()) return false;
  if (!has_arguments_) Write("{}");
  End();
  return false;
}

bool JsonCallReader::InArguments() const {
  return !has_arguments_ && (key_ == "arguments" || key_ == "parameters");
}

void JsonCallReader::WriteArguments(std::string_view text) {
  has_arguments_ = true;
  if (started()) {
    Write(text);
  } else {
    early_arguments_ += text;
  }
}

}  // namespace sluice
