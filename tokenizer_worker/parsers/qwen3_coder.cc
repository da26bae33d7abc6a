// <tool_call>
// <function=weather>
// <parameter=city>
// Oslo
// </parameter>
// </function>
// </tool_call>

#include <algorithm>
#include <array>

#include "tokenizer_worker/parsers/json_text.h"
#include "tokenizer_worker/parsers/marker_search.h"
#include "tokenizer_worker/parsers/tagged_calls.h"
#include "tokenizer_worker/parsers/tool_schema.h"

namespace sluice {
namespace {

constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";
// Qwen3-Coder often leaves out the outer tag.
constexpr std::array kOpeners = {kCallOpen, kFunction};
constexpr std::array kInnerTags = {kParameter, kFunctionEnd, kCallClose};
constexpr size_t kMaxSpaceBetweenTags = 32;

enum class Match { kNo, kMaybe, kYes };

Match Compare(std::string_view text, std::string_view wanted) {
  if (text == wanted) return Match::kYes;
  return wanted.starts_with(text) ? Match::kMaybe : Match::kNo;
}

class XmlCallReader : public CallReader {
 public:
  XmlCallReader(ParsedOutput& output, const json::array& tools, std::string_view opener)
      : CallReader(output),
        tools_(&tools),
        bare_(opener == kFunction),
        state_(bare_ ? State::kName : State::kBeforeName) {}

  bool Step(char c) override {
    switch (state_) {
      case State::kBeforeName:
        if (word_.empty() && IsWhitespace(c)) return true;
        word_ += c;
        if (word_ != kFunction) return kFunction.starts_with(word_);
        word_.clear();
        state_ = State::kName;
        return true;
      case State::kName:
        if (c == '>') return StartCall();
        word_ += c;
        return !IsWhitespace(c) && c != '<';
      case State::kBetween:
        StepBetween(c);
        return true;
      case State::kKey:
        if (c == '>') {
          StartValue();
        } else {
          word_ += c;
        }
        return true;
      case State::kValue:
        if (!std::exchange(at_value_start_, false) || c != '\n') StepInValue(c);
        return true;
      default:
        return false;
    }
  }

  void Finish(bool cut) override {
    if (state_ == State::kValue && (!cut || Contains(tail_, kParameterEnd))) {
      if (!Contains(tail_, "</") && tail_ != "\n") AddToValue(tail_);
      EndValue();
    }
    if (!cut && state_ != State::kEnded) EndCall();
  }

 private:
  enum class State { kBeforeName, kName, kBetween, kKey, kValue, kEnded };

  bool StartCall() {
    const json::object* tool = FindTool(*tools_, word_);
    if (word_.empty() || (bare_ && tool == nullptr)) return false;
    schema_ = ToolSchema(tool);
    for (const std::string_view name : schema_.Names()) {
      unused_tags_.push_back(std::string(kParameter).append(name) + '>');
    }
    Start(word_);
    Write("{");
    state_ = State::kBetween;
    return true;
  }

  void EndCall() {
    Write("}");
    End();
    state_ = State::kEnded;
  }

  void StepBetween(char c) {
    std::string ignored;
    const std::string_view tag = search_.Step(c, ignored);
    if (tag.empty()) return;
    search_.Take();
    if (tag != kParameter) return EndCall();
    word_.clear();
    state_ = State::kKey;
  }

  void StartValue() {
    word_ = std::string(Trimmed(word_));
    std::erase(unused_tags_, std::string(kParameter).append(word_) + '>');
    types_ = schema_.TypesOf(word_);
    state_ = State::kValue;
    at_value_start_ = true;
    streaming_ = false;
  }

  void StepInValue(char c) {
    tail_ += c;
    while (!tail_.empty()) {
      const Match match = EndsValue(tail_);
      if (match == Match::kMaybe) return;
      if (match == Match::kYes) {
        EndValue();
        for (const char byte : std::exchange(tail_, {})) Step(byte);
        return;
      }
      AddToValue(std::string_view(tail_).substr(0, 1));
      tail_.erase(0, 1);
    }
  }

  // Nothing in a value is escaped, so a tag ends it only if what follows is in its place too.
  Match EndsValue(std::string_view tail) const {
    const bool own_line = tail.starts_with('\n');
    if (own_line) tail.remove_prefix(1);
    if (kParameterEnd.starts_with(tail)) return Match::kMaybe;
    Match best = Match::kNo;
    if (tail.starts_with(kParameterEnd)) {
      tail.remove_prefix(kParameterEnd.size());
      const size_t space = std::min(tail.find_first_not_of(kWhitespace), tail.size());
      if (space > kMaxSpaceBetweenTags) return Match::kNo;
      for (const auto tag : kInnerTags) best = std::max(best, Compare(tail.substr(space), tag));
    } else if (own_line && tail.starts_with('<')) {
      // The model may have forgotten to close it.
      best = Compare(tail, "</function>\n</tool_call>");
      for (const std::string& tag : unused_tags_) best = std::max(best, Compare(tail, tag));
    }
    return best;
  }

  // A value streams once it can only be a string. Others are checked before they are sent.
  void AddToValue(std::string_view text) {
    if (streaming_) return Write(EscapeJson(text));
    value_ += text;
    const bool may_be_null = types_.null && value_.size() <= std::string_view("null").size();
    if (may_be_null || types_ != ValueTypes{.string = true, .null = types_.null}) return;
    streaming_ = true;
    WriteKey();
    Write('"' + EscapeJson(std::exchange(value_, {})));
  }

  void EndValue() {
    state_ = State::kBetween;
    if (streaming_) return Write("\"");
    if (const std::optional<std::string> value = TypedValue(std::exchange(value_, {}), types_)) {
      WriteKey();
      Write(*value);
    }
  }

  void WriteKey() {
    Write(std::exchange(has_parameters_, true) ? ", \"" : "\"");
    Write(EscapeJson(word_) + "\": ");
  }

  const json::array* tools_;
  bool bare_;
  State state_;
  ToolSchema schema_{nullptr};
  std::vector<std::string> unused_tags_;  // Of the declared parameters that are yet to come.
  MarkerSearch search_{kInnerTags, ""};
  std::string word_;  // The latest name.
  bool has_parameters_ = false;
  ValueTypes types_;
  std::string value_;  // Not yet sent.
  std::string tail_;   // What may be the value's end.
  bool at_value_start_ = false;
  bool streaming_ = false;
};

bool Detect(std::string_view chat_template, bool /*has_token*/) {
  return Contains(chat_template, kCallOpen) && Contains(chat_template, kParameter);
}

std::unique_ptr<Parser> Make(const ParserSetup& setup) {
  return MakeTaggedCallParser(setup, {kOpeners}, [setup](std::string_view opener) {
    return std::make_unique<XmlCallReader>(setup.output, setup.tools, opener);
  });
}

Format MakeFormat(const FormatSetup& setup, Format answer) {
  const json::object tags{{"key_open", kParameter},
                          {"key_close", ">\n"},
                          {"value_close", "\n" + std::string(kParameterEnd) + "\n"},
                          {"reserved", json::array{kParameter, kParameterEnd, kFunctionEnd}}};
  std::vector<Format> functions;
  for (int i = 0; i < std::ssize(setup.tools); ++i) {
    Format arguments = JsonArguments(i);
    arguments.get_object()["tags"] = tags;
    functions.push_back(Sequence({Literal(setup.tools[i] + ">\n"), std::move(arguments)}));
  }
  Format body = Sequence({Literal(kFunction), Choice(std::move(functions)), Literal(kFunctionEnd)});
  return TaggedCallFormat(setup, std::move(body), AnyText({kCallOpen, kFunction}),
                          std::move(answer));
}

}  // namespace

Syntax Qwen3CoderSyntax() {
  return {.detect = Detect, .make = Make, .markers = {kCallOpen, kCallClose}, .format = MakeFormat};
}

}  // namespace sluice
