// gpt-oss replies in messages, each with a header:
//
// <|channel|>analysis<|message|>Reasoning<|end|>
// <|start|>assistant<|channel|>commentary to=functions.now <|constrain|>json<|message|>{}<|call|>
// <|start|>assistant<|channel|>final<|message|>Text<|return|>
//
// Only the special tokens count: the same characters in ordinary tokens are text.

#include <utility>

#include "tokenizer_worker/parsers/parser.h"
#include "tokenizer_worker/parsers/tool_schema.h"

namespace sluice {
namespace {

constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kMessage = "<|message|>";
constexpr std::string_view kConstrain = "<|constrain|>";
constexpr std::string_view kStart = "<|start|>";
constexpr std::string_view kEnd = "<|end|>";
constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kFunctions = "functions.";

std::string_view WordAfter(std::string_view header, std::string_view label) {
  const size_t at = header.rfind(label);
  if (at == std::string_view::npos) return {};
  const std::string_view rest = Trimmed(header.substr(at + label.size()));
  return rest.substr(0, rest.find_first_of(" \t\r\n<"));
}

class HarmonyParser : public Parser {
 public:
  explicit HarmonyParser(const ParserSetup& setup) : setup_(setup) {
    if (setup.prompt.opening.ends_with(kMessage)) OpenBody(setup.prompt.opening);
  }

  void Feed(std::string_view text) override {
    if (state_ == State::kStart) text = FeedStart(text);
    if (text.empty()) return;
    if (state_ == State::kHeader) {
      header_ += text;
    } else if (state_ == State::kCall) {
      if (body_empty_ && Trimmed(text).empty()) return;
      if (body_empty_) text.remove_prefix(text.find_first_not_of(kWhitespace));
      setup_.output.Add(Part::Kind::kArguments, text);
      body_empty_ = false;
    } else {
      // Messages of one kind would otherwise run together.
      bool& seen = state_ == State::kReasoning ? has_reasoning_ : has_text_;
      if (std::exchange(body_empty_, false) && std::exchange(seen, true)) Write("\n");
      Write(text);
    }
  }

  void FeedSpecial(std::string_view token) override {
    if (!token.starts_with("<|")) return setup_.next.FeedSpecial(token);
    const bool in_header = state_ == State::kStart || state_ == State::kHeader;
    if (token == kMessage) {
      if (in_header) OpenBody(std::exchange(header_, {}));
      return;
    }
    if (token == kConstrain && !in_header) return;
    CloseBody();
    if (token == kChannel || token == kConstrain) {
      header_ += token;
    } else {
      header_.clear();
    }
  }

  void Finish(bool cut) override {
    if (state_ == State::kStart && !cut) setup_.next.Feed(header_);
    if (!cut) CloseBody();
    setup_.next.Finish(cut);
  }

 private:
  enum class State { kStart, kHeader, kReasoning, kText, kCall };

  // The prompt ends inside a header, and only a recipient can come before its channel. A model
  // that writes anything else is not using headers. Returns what is left of `text`.
  std::string_view FeedStart(std::string_view text) {
    for (; !text.empty(); text.remove_prefix(1)) {
      if (recipient_matched_ < kRecipient.size() && text[0] == kRecipient[recipient_matched_]) {
        ++recipient_matched_;
      } else if (recipient_matched_ == 0 ? !IsWhitespace(text[0])
                                         : recipient_matched_ < kRecipient.size()) {
        OpenBody("");
        Feed(std::exchange(header_, {}));
        break;
      }
      header_ += text[0];
    }
    return text;
  }

  void OpenBody(std::string_view header) {
    std::string_view recipient = WordAfter(header, kRecipient);
    const bool function = recipient.starts_with(kFunctions);
    if (function) recipient.remove_prefix(kFunctions.size());
    if (recipient == "assistant" && !function) recipient = {};
    if (setup_.calls && !recipient.empty() &&
        (function || FindTool(setup_.tools, recipient) != nullptr)) {
      state_ = State::kCall;
      setup_.output.Add(Part::Kind::kToolName, recipient);
    } else {
      // The browser and Python, which the model was trained with, are part of its reasoning.
      const bool inner =
          WordAfter(header, kChannel) == "analysis" || (!function && !recipient.empty());
      state_ = inner && setup_.reasoning ? State::kReasoning : State::kText;
    }
    body_empty_ = true;
    setup_.output.in_header = false;
    setup_.output.in_reasoning = state_ == State::kReasoning;
  }

  void CloseBody() {
    if (state_ == State::kCall) {
      if (body_empty_) setup_.output.Add(Part::Kind::kArguments, "{}");
      setup_.output.EndCall();
    }
    state_ = State::kHeader;
    setup_.output.in_header = true;
    setup_.output.in_reasoning = false;
  }

  void Write(std::string_view text) {
    if (state_ == State::kReasoning) return setup_.output.Add(Part::Kind::kReasoning, text);
    setup_.next.Feed(text);
  }

  ParserSetup setup_;
  State state_ = State::kStart;
  std::string header_;
  size_t recipient_matched_ = 0;
  bool body_empty_ = true;
  bool has_reasoning_ = false;
  bool has_text_ = false;
};

bool Detect(std::string_view chat_template, bool has_token) {
  return has_token && Contains(chat_template, kChannel);
}

std::unique_ptr<Parser> Make(const ParserSetup& setup) {
  return std::make_unique<HarmonyParser>(setup);
}

// Any one call: the token that ends it ends the reply.
Format CallFormat(const FormatSetup& setup) {
  const std::string channel = setup.spell(kChannel) + "commentary";
  const Format json =
      Sequence({Literal(" "), Optional(Literal(setup.spell(kConstrain))), Literal("json")});
  const Format body_start = Sequence({Optional(json), Literal(setup.spell(kMessage))});
  std::vector<Format> calls;
  for (int i = 0; i < std::ssize(setup.tools); ++i) {
    const std::string to = std::string(" ").append(kRecipient).append(kFunctions) + setup.tools[i];
    calls.push_back(Sequence(
        {Choice({Literal(channel + to), Literal(to + channel)}), body_start, JsonArguments(i)}));
  }
  return Choice(std::move(calls));
}

Format MakeFormat(const FormatSetup& setup, Format answer) {
  if (setup.prompt.opening.ends_with(kMessage)) return answer;
  const std::string channel = setup.spell(kChannel);
  const std::string message = setup.spell(kMessage);
  const auto earlier_message = [&](const char* name) {
    return Optional(Sequence({Literal(channel + name + message), AnyText(),
                              Literal(setup.spell(kEnd) + setup.spell(kStart) + "assistant")}));
  };
  std::vector<Format> last;
  if (!setup.tools.empty()) last.push_back(CallFormat(setup));
  if (setup.answer != FormatSetup::Answer::kNone) {
    last.push_back(Sequence({Literal(channel + "final"),
                             Optional(Literal(" " + setup.spell(kConstrain) + "json")),
                             Literal(message), std::move(answer)}));
  }
  std::vector<Format> messages = {earlier_message("analysis")};
  if (setup.answer == FormatSetup::Answer::kAnyText)
    messages.push_back(earlier_message("commentary"));
  messages.push_back(Choice(std::move(last)));
  return Sequence(std::move(messages));
}

// An ending goes as far as the next channel, or the model would go on with its analysis.
std::optional<ReasoningMarks> Marks(const FormatSetup& setup) {
  if (setup.prompt.opening.ends_with(kMessage)) return std::nullopt;
  const std::string next = std::string(kEnd).append(kStart).append("assistant").append(kChannel);
  return ReasoningMarks{.opening = setup.spell(kChannel) + "analysis" + setup.spell(kMessage),
                        .closing = setup.spell(kEnd),
                        .endings = {next + "final", next + "commentary"}};
}

}  // namespace

Syntax HarmonySyntax() {
  return {.detect = Detect,
          .make = Make,
          .markers = {kChannel, kMessage, kConstrain, kStart, kEnd, "<|call|>", "<|return|>"},
          .format = MakeFormat,
          .reasoning_marks = Marks};
}

}  // namespace sluice
