#include "tokenizer_worker/parsers/element_call.h"

#include "tokenizer_worker/parsers/json_call.h"
#include "tokenizer_worker/parsers/xml_tag.h"

namespace sluice {
namespace {

using Kind = CallElement::Kind;

constexpr size_t kMaxName = 256;

// Follows the strings of a JSON array or object. Any other text has none.
class JsonStrings {
 public:
  void Step(char c) {
    if (state_ == State::kStart) {
      state_ = IsOneOf(c, "[{") ? State::kOutside : State::kNoJson;
    } else if (state_ == State::kEscape || (state_ == State::kOutside && c == '"')) {
      state_ = State::kInside;
    } else if (state_ == State::kInside && IsOneOf(c, "\"\\")) {
      state_ = c == '"' ? State::kOutside : State::kEscape;
    }
  }

  bool inside() const { return state_ == State::kInside; }

 private:
  enum class State { kStart, kNoJson, kOutside, kInside, kEscape };

  State state_ = State::kStart;
};

bool OpensCall(Kind kind) {
  return kind == Kind::kList || kind == Kind::kCall || kind == Kind::kWholeCall;
}

class ElementCallReader : public JsonArgumentsReader {
 public:
  ElementCallReader(const ParserSetup& setup, ReadElement read)
      : JsonArgumentsReader(setup.output),
        tools_(&setup.tools),
        read_(read),
        exact_(setup.rules.checked_calls),
        arguments_(setup) {}

  bool Step(char c) override {
    if (state_ == State::kJson) return StepInArguments(c);
    if (state_ == State::kEnded) return false;
    lexer_.Step(c, [&](char byte) { OnText(byte); }, [&](std::string_view tag) { OnTag(tag); });
    if (state_ == State::kEnded) Unread(lexer_.Take());
    return true;
  }

  void Finish(bool cut) override {
    if (state_ == State::kJson) return JsonArgumentsReader::Finish(cut);
    if (cut) {
      if (state_ == State::kValue && closed_) arguments_.EndValue();
      return;
    }
    if (const std::string tag = lexer_.Take(); !tag.empty() && held_.empty()) OnTag(tag);
    if (state_ == State::kValue) arguments_.EndValue();
    if (state_ == State::kName || state_ == State::kAfterName) StartCall(/*sure=*/false);
    EndCall();
  }

  bool plausible() const override { return state_ != State::kEnded; }

 private:
  enum class State { kStart, kList, kName, kAfterName, kKey, kAfterKey, kValue, kJson, kEnded };

  void OnText(char c) {
    const bool space = IsWhitespace(c);
    if (state_ == State::kStart) state_ = State::kName;
    if (state_ == State::kAfterKey && !space) StartValue();
    const bool named = state_ == State::kName || state_ == State::kAfterName;
    if (state_ == State::kValue) {
      if (space && !held_.empty()) return Hold({&c, 1});
      AddToValue({&c, 1});
    } else if (state_ == State::kKey) {
      key_ += c;
    } else if (named && c == '{' && StartCall(/*sure=*/false)) {
      state_ = State::kJson;
      StepInArguments(c);
    } else if (state_ == State::kName && space) {
      state_ = State::kAfterName;
    } else if (state_ == State::kName && name_.size() < kMaxName) {
      name_ += c;
    } else if (!space || state_ == State::kEnded) {
      Leave({&c, 1});
    }
  }

  void OnTag(std::string_view text) {
    const CallElement element = read_(text);
    if (state_ == State::kStart || state_ == State::kList) return OnTagBeforeName(text, element);
    if (state_ == State::kAfterKey &&
        (element.kind == Kind::kText || element.kind == Kind::kValueEnd)) {
      StartValue();
    }
    if (state_ == State::kValue && !EndsValue(text, element)) return;
    if (!started()) {
      const bool sure = element.kind == Kind::kKey || element.kind == Kind::kParameter ||
                        element.kind == Kind::kCallEnd;
      if (!(sure || OpensCall(element.kind)) || !StartCall(sure)) return Leave(text);
    }
    OnTagInCall(text, element);
  }

  void OnTagBeforeName(std::string_view text, const CallElement& element) {
    // The first tag is not handed back, or it would be tried again.
    if (!OpensCall(element.kind)) return Leave(state_ == State::kStart ? "" : text);
    name_ = element.name;
    state_ = element.kind == Kind::kList ? State::kList : State::kAfterName;
    if (element.kind != Kind::kWholeCall) return;
    StartCall(/*sure=*/true);
    EndCall();
  }

  void OnTagInCall(std::string_view text, const CallElement& element) {
    if (element.kind == Kind::kKey) {
      key_.clear();
      state_ = State::kKey;
    } else if (element.kind == Kind::kParameter) {
      key_ = element.name;
      StartValue(element.said);
    } else if (element.kind == Kind::kValue) {
      StartValue();
    } else if (element.kind == Kind::kKeyEnd) {
      state_ = State::kAfterKey;
    } else if (element.kind == Kind::kCallEnd || OpensCall(element.kind)) {
      Leave(text);
    } else {
      key_ += text;
    }
  }

  // Otherwise the tag is the value's, or is held.
  bool EndsValue(std::string_view text, const CallElement& element) {
    const Kind kind = strings_ && strings_->inside() ? Kind::kText : element.kind;
    const bool goes_on =
        OpensCall(kind) || kind == Kind::kCallEnd || kind == Kind::kKey || kind == Kind::kParameter;
    const bool expected = kind == Kind::kParameter
                              ? schema_.Declares(element.name)
                              : !held_.empty() && FindTool(*tools_, element.name) != nullptr;
    if (goes_on && (closed_ || (expected && !exact_))) {
      held_.clear();
      arguments_.EndValue();
      return true;
    }
    if (kind == Kind::kValueEnd) {
      AddToValue("");
      closed_ = true;
      Hold(text);
    } else if (kind == Kind::kCallEnd && !exact_) {
      Hold(text);
    } else {
      AddToValue(text);
    }
    return false;
  }

  // Unless the markup is `sure`, the tool must be declared.
  bool StartCall(bool sure) {
    std::string_view name = MatchTool(*tools_, name_);
    if (name.empty() && sure) name = name_;
    if (name.empty()) return false;
    schema_ = ToolSchema(FindTool(*tools_, name));
    Start(name);
    return true;
  }

  void StartValue(BareArguments::Said said = BareArguments::Said::kNothing) {
    const std::string_view key = Trimmed(key_);
    const ValueTypes types = schema_.TypesOf(key);
    arguments_.StartValue(key, types, said);
    const bool is_json = said == BareArguments::Said::kNothing
                             ? !types.string && types != ValueTypes{}
                             : said == BareArguments::Said::kJson;
    strings_.reset();
    if (exact_ && is_json) strings_.emplace();
    closed_ = false;
    state_ = State::kValue;
  }

  void Hold(std::string_view text) { held_ += text; }

  // And all that was held before it.
  void AddToValue(std::string_view text) {
    closed_ = false;
    Hold(text);
    if (strings_) {
      for (const char c : held_) strings_->Step(c);
    }
    arguments_.AddToValue(std::exchange(held_, {}));
  }

  void Leave(std::string_view unread) {
    EndCall();
    Unread(unread);
  }

  void EndCall() {
    if (std::exchange(state_, State::kEnded) == State::kEnded || !started()) return;
    arguments_.Close();
    End();
  }

  const json::array* tools_;
  ReadElement read_;
  bool exact_;  // A grammar has seen to it that no tag is missing.
  State state_ = State::kStart;
  XmlLexer lexer_;
  std::string name_;
  ToolSchema schema_{nullptr};
  BareArguments arguments_;
  std::string key_;
  std::string held_;     // From where the value may end.
  bool closed_ = false;  // That is its closing tag.
  // Where a grammar has made the value JSON, whose strings may hold any tag.
  std::optional<JsonStrings> strings_;
};

}  // namespace

std::unique_ptr<CallReader> MakeElementCallReader(const ParserSetup& setup, ReadElement read) {
  return std::make_unique<ElementCallReader>(setup, read);
}

}  // namespace sluice
