// Kimi K3 replies in elements, shown here on lines of their own:
//
// <|open|>think<|sep|>Reasoning<|close|>think<|sep|>
// <|open|>response<|sep|>Text<|close|>response<|sep|>
// <|open|>tools<|sep|><|open|>call tool="weather" index="1"<|sep|>
// <|open|>argument key="city" type="string"<|sep|>Oslo<|close|>argument<|sep|>
// <|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>
//
// Only the special tokens count: the same characters in ordinary tokens are text.

#include <algorithm>
#include <array>
#include <utility>

#include "tokenizer_worker/bpe/spelling.h"
#include "tokenizer_worker/parsers/bare_arguments.h"
#include "tokenizer_worker/parsers/json_mender.h"
#include "tokenizer_worker/parsers/xml_tag.h"

namespace sluice {
namespace {

constexpr std::string_view kOpen = "<|open|>";
constexpr std::string_view kClose = "<|close|>";
constexpr std::string_view kSeparator = "<|sep|>";
constexpr std::string_view kThinkTag = "<|open|>think<|sep|>";
constexpr std::string_view kResponseTag = "<|open|>response<|sep|>";
constexpr auto kElements = std::to_array<std::string_view>(
    {"think", "response", "tools", "call", "argument", "json", "message"});
constexpr size_t kMaxTag = 1024;

std::string_view ElementOf(std::string_view tag) { return tag.substr(0, tag.find(' ')); }

bool MayBeTag(std::string_view start) {
  const std::string_view word = ElementOf(start);
  return start.size() <= kMaxTag && std::ranges::any_of(kElements, [&](std::string_view element) {
           return word == start ? element.starts_with(word) : element == word;
         });
}

class KimiParser : public Parser {
 public:
  explicit KimiParser(const ParserSetup& setup) : setup_(setup), arguments_(setup) {
    Enter(setup.prompt.opening.ends_with(kThinkTag) ? State::kThought : State::kText);
  }

  void Feed(std::string_view text) override {
    if (opener_.empty()) return Write(text);
    tag_ += text;
    if (!MayBeTag(tag_)) LeaveTag("");
  }

  void FeedSpecial(std::string_view token) override {
    if (!opener_.empty()) {
      LeaveTag(token == kSeparator ? token : "");
      if (token == kSeparator) return;
    }
    if (token == kOpen || token == kClose) {
      opener_ = token == kOpen ? kOpen : kClose;
      setup_.output.in_header = true;
    } else if (InValue()) {
      Write(token);
    } else if (token != kSeparator && state_ == State::kText) {
      setup_.next.FeedSpecial(token);
    }
  }

  void Finish(bool cut) override {
    if (!cut && !opener_.empty()) LeaveTag("");
    if (!cut) EndCall();
    setup_.next.Finish(cut);
  }

 private:
  enum class State { kBetween, kThought, kText, kCall, kArgument, kJson };

  bool InValue() const { return state_ == State::kArgument || state_ == State::kJson; }

  void Enter(State state) {
    state_ = state;
    setup_.output.in_reasoning = state == State::kThought && setup_.reasoning;
  }

  void Write(std::string_view text) {
    if (state_ == State::kBetween) {
      text.remove_prefix(std::min(text.find_first_not_of(kWhitespace), text.size()));
      if (!text.empty()) Enter(State::kText);
    }
    if (state_ == State::kArgument) {
      arguments_.AddToValue(text);
    } else if (state_ == State::kJson) {
      json_ += text;
    } else if (setup_.output.in_reasoning) {
      setup_.output.Add(Part::Kind::kReasoning, text);
    } else if (state_ != State::kCall) {
      setup_.next.Feed(text);
    }
  }

  // A tag may lack its `separator`. Words that are no tag are kept, and in a value its tokens too.
  void LeaveTag(std::string_view separator) {
    const std::string tag = std::exchange(tag_, {});
    const std::string_view opener = std::exchange(opener_, {});
    setup_.output.in_header = false;
    if (!MayBeTag(tag) || std::ranges::count(kElements, ElementOf(tag)) == 0) {
      return Write(InValue() ? std::string(opener).append(tag).append(separator) : tag);
    }
    const std::string_view element = ElementOf(tag);
    EndValue();
    if (element == "argument" || element == "json") {
      if (opener == kOpen) StartValue(tag);
      return;
    }
    EndCall();
    Enter(State::kBetween);
    if (opener == kClose) return;
    if (element == "think") Enter(State::kThought);
    if (element == "response") Enter(State::kText);
    if (element == "call") StartCall(Attribute(tag, "tool"));
  }

  // A grammar has the names as they are.
  std::string Attribute(std::string_view tag, std::string_view name) const {
    const std::string_view value = XmlAttribute(tag, name).value_or("");
    if (setup_.rules.checked_calls) return std::string(value);
    return ReplaceAll(ReplaceAll(value, "&quot;", "\""), "&amp;", "&");
  }

  void StartCall(std::string_view written) {
    if (!setup_.calls || written.empty()) return;
    const std::string_view declared = MatchTool(setup_.tools, written);
    schema_ = ToolSchema(FindTool(setup_.tools, declared));
    setup_.output.StartCall(declared.empty() ? written : declared);
    Enter(State::kCall);
  }

  void StartValue(std::string_view tag) {
    using enum BareArguments::Said;
    if (state_ != State::kCall) return;
    if (ElementOf(tag) == "json") return Enter(State::kJson);
    const std::string key = Attribute(tag, "key");
    const std::string type = Attribute(tag, "type");
    const BareArguments::Said said = type == "string" ? kString : kJson;
    arguments_.StartValue(key, schema_.TypesOf(key), type.empty() ? kNothing : said);
    Enter(State::kArgument);
  }

  void EndValue() {
    if (state_ == State::kArgument) arguments_.EndValue();
    if (InValue()) Enter(State::kCall);
  }

  // A json element is all the arguments, where no others are given.
  void EndCall() {
    EndValue();
    if (state_ != State::kCall) return;
    const std::string whole(Trimmed(std::exchange(json_, {})));
    if (whole.empty() || !arguments_.empty()) {
      arguments_.Close();
    } else {
      setup_.output.AddArguments(MendJson(whole).value_or(whole));
    }
    setup_.output.EndCall();
    Enter(State::kBetween);
  }

  ParserSetup setup_;
  State state_ = State::kText;
  std::string_view opener_;  // Of the tag that is being read, if one is.
  std::string tag_;
  ToolSchema schema_{nullptr};
  BareArguments arguments_;
  std::string json_;
};

bool Detect(std::string_view chat_template, bool has_token) {
  return has_token && Contains(chat_template, kOpen) && Contains(chat_template, kSeparator);
}

std::unique_ptr<Parser> Make(const ParserSetup& setup) {
  return std::make_unique<KimiParser>(setup);
}

std::string Tag(const FormatSetup& setup, std::string_view opener, std::string_view element) {
  return setup.spell(opener).append(element).append(setup.spell(kSeparator));
}

Format ToolsFormat(const FormatSetup& setup) {
  const std::string separator = setup.spell(kSeparator);
  json::object types;
  for (const std::string type : {"string", "number", "boolean", "null", "object", "array"}) {
    types[type] = std::string(R"(" type=")").append(type).append("\"").append(separator);
  }
  const json::object tags{{"key_open", setup.spell(kOpen) + R"(argument key=")"},
                          {"key_close", std::move(types)},
                          {"value_close", Tag(setup, kClose, "argument")}};
  Format index = Sequence({Regex(R"(" index="[1-9]\d{0,3}")"), Literal(separator)});
  const Format call =
      Sequence({Literal(setup.spell(kOpen) + R"(call tool=")"),
                TaggedCall(setup.tools, index, tags), Literal(Tag(setup, kClose, "call"))});
  return Sequence({Literal(Tag(setup, kOpen, "tools")), Calls(setup, call, Literal("")),
                   Literal(Tag(setup, kClose, "tools"))});
}

Format MakeFormat(const FormatSetup& setup, Format answer) {
  using enum FormatSetup::Answer;
  const Format response_end = Literal(Tag(setup, kClose, "response"));
  const Format message_end = Optional(Literal(Tag(setup, kClose, "message")));
  std::vector<Format> replies;
  if (!setup.tools.empty()) {
    replies.push_back(Sequence({setup.answer == kAnyText ? answer : Literal(""), response_end,
                                ToolsFormat(setup), message_end}));
  }
  if (setup.answer != kNone) {
    replies.push_back(
        Sequence({std::move(answer), Optional(Sequence({response_end, message_end}))}));
  }
  Format reply = Choice(std::move(replies));
  if (setup.prompt.opening.ends_with(kResponseTag)) return reply;
  Format thought = Sequence({AnyText(), Literal(Tag(setup, kClose, "think"))});
  if (!setup.prompt.opening.ends_with(kThinkTag)) {
    thought = Optional(Sequence({Literal(Tag(setup, kOpen, "think")), std::move(thought)}));
  }
  return Sequence({std::move(thought), Literal(Tag(setup, kOpen, "response")), std::move(reply)});
}

std::optional<ReasoningMarks> Marks(const FormatSetup& setup) {
  if (setup.prompt.opening.ends_with(kResponseTag)) return std::nullopt;
  const bool open = setup.prompt.opening.ends_with(kThinkTag);
  return ReasoningMarks{
      .opening = open ? "" : Tag(setup, kOpen, "think"),
      .closing = setup.spell(kClose),
      .endings = {std::string(kClose).append("think").append(kSeparator).append(kResponseTag)}};
}

}  // namespace

Syntax KimiK3Syntax() {
  return {.detect = Detect,
          .make = Make,
          .markers = {kOpen, kClose, kSeparator},
          .format = MakeFormat,
          .reasoning_marks = Marks};
}

}  // namespace sluice
