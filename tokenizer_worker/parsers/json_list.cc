// <TOOLCALL>[{"name": "weather", "arguments": {"city": "Oslo"}}, {"name": ...}]</TOOLCALL>
//
// That is Nemotron's. Jamba has <tool_calls> around the same list.

#include <array>

#include "tokenizer_worker/parsers/json_call.h"
#include "tokenizer_worker/parsers/tagged_calls.h"

namespace sluice {
namespace {

constexpr std::array<std::string_view, 1> kNemotronOpeners = {"<TOOLCALL>"};
constexpr std::array<std::string_view, 1> kJambaOpeners = {"<tool_calls>"};
constexpr CallTags kNemotron{.openers = kNemotronOpeners, .close = "</TOOLCALL>", .list = true};
constexpr CallTags kJamba{.openers = kJambaOpeners, .close = "</tool_calls>", .list = true};

template <const CallTags& kTags>
bool Detect(std::string_view chat_template, bool /*has_token*/) {
  // Hunyuan has Jamba's tags around another syntax.
  return Contains(chat_template, kTags.openers[0]) && !Contains(chat_template, "<tool_sep>");
}

template <const CallTags& kTags>
std::unique_ptr<Parser> Make(const ParserSetup& setup) {
  return MakeTaggedCallParser(setup, kTags, [output = &setup.output](std::string_view) {
    return std::make_unique<JsonCallReader>(*output, nullptr);
  });
}

template <const CallTags& kTags>
Format MakeFormat(const FormatSetup& setup, Format answer) {
  const Format indent = Regex(R"([ \n]{0,5})");
  const Format list =
      Sequence({Literal(setup.spell(kTags.openers[0])), Space(), Literal("["), indent,
                Calls(setup, JsonCall(setup.tools, "arguments"), Sequence({Literal(","), indent})),
                Space(), Literal("]"), Space(), Literal(setup.spell(kTags.close))});
  return CallsOrAnswer(setup, list, list, AnyText({kTags.openers[0]}), std::move(answer));
}

template <const CallTags& kTags>
Syntax ListSyntax() {
  return {.detect = Detect<kTags>,
          .make = Make<kTags>,
          .markers = {kTags.openers[0], kTags.close},
          .format = MakeFormat<kTags>};
}

}  // namespace

Syntax NemotronSyntax() { return ListSyntax<kNemotron>(); }

Syntax JambaSyntax() { return ListSyntax<kJamba>(); }

}  // namespace sluice
