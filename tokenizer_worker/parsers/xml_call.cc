#include "tokenizer_worker/parsers/xml_call.h"

#include <algorithm>

#include "tokenizer_worker/parsers/bare_arguments.h"
#include "tokenizer_worker/parsers/json_call.h"
#include "tokenizer_worker/parsers/tool_schema.h"
#include "tokenizer_worker/parsers/xml_value.h"

namespace sluice {
namespace {

using Kind = XmlTag::Kind;

// Past this, a reply's tags are taken as written, which keeps the work linear.
constexpr size_t kMaxRereadBytes = 1 << 20;
constexpr std::string_view kKeyOpening = "parameter=";
constexpr std::string_view kAroundName = " \t\r\"'";

class XmlCallReader : public JsonArgumentsReader {
 public:
  XmlCallReader(const ParserSetup& setup, bool wrapped)
      : JsonArgumentsReader(setup.output),
        tools_(&setup.tools),
        reread_bytes_(&setup.output.reread_bytes),
        wrapped_(wrapped),
        exact_(setup.rules.checked_calls),
        arguments_(setup) {}

  bool Step(char c) override {
    if (state_ == State::kJson) return StepInArguments(c);
    if (state_ == State::kEnded) return false;
    Lex(c);
    if (state_ != State::kEnded || !beyond_.ends_with(c)) return true;
    beyond_.pop_back();
    Unread(std::exchange(beyond_, {}));
    return false;
  }

  void Finish(bool cut) override {
    if (state_ == State::kJson) return JsonArgumentsReader::Finish(cut);
    if (cut) {
      if (state_ == State::kValue && value_->closed()) EndValue();
      if (state_ == State::kClosed) EndCall();
      return;
    }
    LexHeadlessKey();
    // What was held beyond one value may begin another.
    for (bool more = true; more;) {
      if (const std::string tag = lexer_.Take(); !tag.empty()) OnTag(tag);
      more = state_ == State::kValue;
      if (more) LeaveValue();
    }
    if (state_ == State::kJson) return JsonArgumentsReader::Finish(cut);
    if (state_ != State::kEnded) EndCall();
    Unread(prose_);
    Unread(std::exchange(beyond_, {}));
  }

 private:
  enum class State { kBeforeName, kBetween, kValue, kJson, kClosed, kEnded };

  struct Key {
    std::string_view name;
    std::string_view value;  // Its start, if that ran into a broken tag.
  };

  void Lex(char c) {
    // A tag may have lost its first byte.
    if (state_ == State::kBeforeName && lexer_.empty() && c != '<') {
      lexer_.Step('<', [](char) {}, [](std::string_view) {});
      headless_ = true;
    }
    if (state_ == State::kBeforeName && headless_ && c == ' ') {
      state_ = State::kEnded;
      beyond_ = c;
      return;
    }
    const bool key_is_due =
        state_ == State::kValue ? value_->surely_closed() : state_ == State::kBetween && started();
    if (key_is_due && (at_line_start_ || !headless_key_.empty())) {
      headless_key_ += c;
      at_line_start_ = false;
      if (headless_key_ == kKeyOpening) headless_key_.insert(0, "<");
      if (!kKeyOpening.starts_with(headless_key_)) LexHeadlessKey();
    } else {
      LexAsWritten(c);
    }
  }

  void LexHeadlessKey() {
    for (const char c : std::exchange(headless_key_, {})) LexAsWritten(c);
  }

  void LexAsWritten(char c) {
    at_line_start_ = c == '\n';
    lexer_.Step(c, [&](char byte) { OnText(byte); }, [&](std::string_view tag) { OnTag(tag); });
    if (state_ == State::kEnded) beyond_ += lexer_.Take();
  }

  void OnText(char c) {
    if (state_ == State::kValue) {
      value_->AddText(c);
      return AddToValue();
    }
    if (state_ == State::kJson && !StepInArguments(c)) state_ = State::kEnded;
    if (state_ == State::kBetween && c == '{' && arguments_.empty()) {
      if (!started()) Start(name_);
      state_ = State::kJson;
      StepInArguments(c);
    }
    const bool prose = state_ == State::kClosed || (state_ == State::kBetween && !started());
    if (prose && !IsWhitespace(c)) EndCall();
    if (state_ == State::kBetween && started()) prose_ += c;
    if (state_ == State::kEnded) beyond_ += c;
  }

  void OnTag(std::string_view text) {
    const XmlTag tag(text);
    prose_.clear();
    if (state_ == State::kJson || state_ == State::kEnded) {
      for (const char c : text) OnText(c);
    } else if (state_ == State::kBeforeName) {
      ReadName(text, tag);
    } else if (state_ == State::kValue) {
      const bool ended = value_->AddTag(text, tag, IsExpected(text, tag));
      AddToValue();
      if (ended) LeaveValue();
    } else {
      OnTagBetween(text, tag);
    }
  }

  bool IsExpected(std::string_view text, const XmlTag& tag) const {
    if (tag.kind == Kind::kFunction) return !MatchTool(*tools_, tag.name).empty();
    if (tag.kind == Kind::kParameter) return IsUnused(KeyOf(tag).name);
    return (named_for_keys_ || value_->surely_closed()) && IsNamedForKey(text, tag);
  }

  bool IsNamedForKey(std::string_view text, const XmlTag& tag) const {
    return tag.kind == Kind::kOtherOpening && text.size() == tag.element.size() + 2 &&
           IsUnused(tag.element);
  }

  void ReadName(std::string_view text, const XmlTag& tag) {
    if (tag.kind == Kind::kOtherOpening && Trimmed(text, "<>") == tag.element) {
      // No more than a name, so the next tag must bear it out.
      wrapped_ = false;
      const std::string whole = "<function=" + std::string(tag.element) + '>';
      return ReadName(whole, XmlTag(whole));
    }
    const size_t brace = std::min(tag.name.find('{'), tag.name.size());
    const std::string_view written = Trimmed(tag.name.substr(0, brace), kAroundName);
    name_ = MatchTool(*tools_, written);
    if (name_.empty() && wrapped_ && !tag.broken && !Contains(written, " ")) name_ = written;
    if (tag.kind != Kind::kFunction || name_.empty()) {
      state_ = State::kEnded;
      return;
    }
    schema_ = ToolSchema(FindTool(*tools_, name_));
    unused_ = schema_.Names();
    state_ = State::kBetween;
    // Prose may mention the bare tag, so that call starts with the next.
    if (wrapped_) Start(name_);
    if (brace == tag.name.size()) return;
    for (const char c : text.substr(text.find('{'))) OnText(c);
  }

  void OnTagBetween(std::string_view text, const XmlTag& tag) {
    const bool named_for_key = state_ != State::kClosed && IsNamedForKey(text, tag);
    named_for_keys_ |= named_for_key;
    const bool closes = tag.kind == Kind::kOtherEnd && tag.EndsCall();
    if (!started() && (named_for_key || closes || tag.kind == Kind::kParameter)) Start(name_);
    if (named_for_key) {
      StartValue({.name = tag.element}, /*broken=*/false);
    } else if (tag.kind == Kind::kParameter) {
      StartValue(KeyOf(tag), tag.broken);
    } else if (closes && tag.element != "tool_call") {
      // The tag may be a spare one, with more parameters after it.
      state_ = State::kClosed;
    } else if (closes || !started() || tag.kind == Kind::kCall || tag.kind == Kind::kFunction ||
               state_ == State::kClosed) {
      EndCall();
      beyond_ += text;
    }
  }

  // A name that is not declared may be one that is, and then the value.
  Key KeyOf(const XmlTag& tag) const {
    if (schema_.Declares(tag.name)) return {.name = tag.name};
    const std::string_view whole = Trimmed(tag.name, kAroundName);
    if (tag.kind != Kind::kParameter || schema_.Declares(whole)) return {.name = whole};
    const std::string_view from = tag.name.substr(whole.empty() ? 0 : tag.name.find(whole));
    const size_t size = std::ranges::find_if_not(from, IsNameCharacter) - from.begin();
    const std::string_view name = from.substr(0, size);
    if (!tag.broken && (exact_ || !IsUnused(name))) return {.name = whole};
    std::string_view value = from.substr(size);
    if (tag.name.starts_with('"')) RemovePrefix(value, "\"");
    if (!tag.broken && Contains(value, "=\"")) return {.name = name};  // Attributes.
    if (!tag.broken && !value.starts_with('=')) value = {value.data(), value.size() + 1};  // '>'.
    if (!RemovePrefix(value, "=")) RemovePrefix(value, ":");
    RemovePrefix(value, " ");
    return {.name = name, .value = Trimmed(value, "]\r").empty() ? "" : value};
  }

  bool IsUnused(std::string_view name) const { return std::ranges::count(unused_, name) > 0; }

  void StartValue(Key key, bool broken) {
    std::erase(unused_, key.name);
    arguments_.StartValue(key.name, schema_.TypesOf(key.name));
    value_.emplace(key.name, exact_ || *reread_bytes_ > kMaxRereadBytes);
    broken_ = broken;
    state_ = State::kValue;
    for (const char c : key.value) OnText(c);
  }

  void AddToValue() { arguments_.AddToValue(value_->TakeValue()); }

  void EndValue() {
    state_ = State::kBetween;
    arguments_.EndValue(/*doubtful=*/broken_);
  }

  void LeaveValue() {
    EndValue();
    const std::string rest = value_->TakeRest();
    *reread_bytes_ += rest.size();
    XmlLexer lexer;
    const auto on_tag = [&](std::string_view tag) { OnTag(tag); };
    for (const char c : rest) lexer.Step(c, [&](char byte) { OnText(byte); }, on_tag);
    if (const std::string tag = lexer.Take(); !tag.empty()) OnTag(tag);
  }

  void EndCall() {
    state_ = State::kEnded;
    if (!started()) return;
    arguments_.Close();
    End();
  }

  const json::array* tools_;
  size_t* reread_bytes_;
  bool wrapped_;
  bool exact_;
  State state_ = State::kBeforeName;
  XmlLexer lexer_;
  bool headless_ = false;     // The first tag has no '<'.
  std::string headless_key_;  // What may be the start of a parameter's.
  bool at_line_start_ = false;
  std::string beyond_;  // What was read after the end.
  std::string prose_;   // Since the last tag. It is text if no other follows.
  std::string name_;
  ToolSchema schema_{nullptr};
  std::vector<std::string_view> unused_;  // The declared parameters that are yet to come.
  BareArguments arguments_;
  bool named_for_keys_ = false;  // The model writes <KEY> for <parameter=KEY>.
  bool broken_ = false;          // The value's tag was.
  std::optional<XmlValueEnd> value_;
};

}  // namespace

std::unique_ptr<CallReader> MakeXmlCallReader(const ParserSetup& setup, bool wrapped) {
  return std::make_unique<XmlCallReader>(setup, wrapped);
}

}  // namespace sluice
