// <think>Reasoning</think>
// <tool_call>weather<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>
//
// A string is bare text, and any other value is JSON.

#include "tokenizer_worker/parsers/element_call.h"
#include "tokenizer_worker/parsers/json_call.h"
#include "tokenizer_worker/parsers/tagged_calls.h"
#include "tokenizer_worker/parsers/thought.h"

namespace sluice {
namespace {

constexpr ThoughtTags kThink{.open = "<think>", .close = "</think>"};
constexpr std::string_view kKeyOpen = "<arg_key>";
constexpr std::string_view kKeyClose = "</arg_key>";
constexpr std::string_view kValueOpen = "<arg_value>";
constexpr std::string_view kValueClose = "</arg_value>";
// What ends a checked value for the parser.
constexpr std::string_view kReserved = R"(</arg_value>\s*<(arg_key|/?tool_call)>)";

bool Detect(std::string_view chat_template, bool /*has_token*/) {
  return Contains(chat_template, kKeyOpen);
}

CallElement Read(std::string_view tag) {
  using enum CallElement::Kind;
  if (tag == kCallOpen) return {kCall};
  if (tag == kCallClose) return {kCallEnd};
  if (tag == kKeyOpen) return {kKey};
  if (tag == kKeyClose) return {kKeyEnd};
  if (tag == kValueOpen) return {kValue};
  return {tag == kValueClose ? kValueEnd : kText};
}

std::unique_ptr<Parser> Make(const ParserSetup& setup) {
  return MakeTaggedCallParser(setup.next, {.wrappers = {kCallOpen}, .close = kCallClose},
                              [setup](char first, bool /*wrapped*/) -> std::unique_ptr<CallReader> {
                                if (first == '<') return nullptr;
                                if (first != '{') return MakeElementCallReader(setup, Read);
                                return std::make_unique<JsonCallReader>(
                                    setup, JsonCallReader::Proof::kName);
                              });
}

Format MakeFormat(const FormatSetup& setup, Format answer) {
  const json::object tags{{"key_open", setup.spell(kKeyOpen)},
                          {"key_close", setup.spell(kKeyClose) + setup.spell(kValueOpen)},
                          {"value_close", setup.spell(kValueClose)},
                          {"reserved", kReserved}};
  const Format call =
      Sequence({Literal(setup.spell(kCallOpen)), TaggedCall(setup.tools, Literal(""), tags),
                Literal(setup.spell(kCallClose))});
  return CallsOrAnswer(setup, call, Calls(setup, call, Literal("")), AnyText({kCallOpen}),
                       std::move(answer));
}

}  // namespace

Syntax GlmThoughtSyntax() { return ThoughtSyntax<kThink>(Detect); }

Syntax GlmCallSyntax() {
  return {.detect = Detect,
          .make = Make,
          .markers = {kCallOpen, kCallClose, kKeyOpen, kKeyClose, kValueOpen, kValueClose},
          .format = MakeFormat};
}

}  // namespace sluice
