// <think>Reasoning</think>
//
// <｜DSML｜tool_calls>
// <｜DSML｜invoke name="weather">
// <｜DSML｜parameter name="city" string="true">Oslo</｜DSML｜parameter>
// <｜DSML｜parameter name="days" string="false">[1, 2]</｜DSML｜parameter>
// </｜DSML｜invoke>
// </｜DSML｜tool_calls>
//
// Only ｜DSML｜ is a token. After long prompts the model misspells the words beside it, or leaves
// the outer tag out.

#include <fmt/core.h>

#include "tokenizer_worker/parsers/element_call.h"
#include "tokenizer_worker/parsers/tagged_calls.h"
#include "tokenizer_worker/parsers/thought.h"
#include "tokenizer_worker/parsers/xml_tag.h"

namespace sluice {
namespace {

constexpr ThoughtTags kThink{.open = "<think>", .close = "</think>"};
constexpr std::string_view kMarker = "｜DSML｜";
constexpr std::string_view kOpen = "<｜DSML｜";
constexpr std::string_view kClose = "</｜DSML｜";

bool Detect(std::string_view chat_template, bool /*has_token*/) {
  return Contains(chat_template, kMarker);
}

CallElement Read(std::string_view tag) {
  using enum CallElement::Kind;
  using Said = BareArguments::Said;
  if (tag == "</parameter>") return {kValueEnd};
  if (!tag.ends_with('>')) return {};
  if (RemovePrefix(tag, kClose)) {
    return {Contains(tag, "inv") || Contains(tag, "call") ? kCallEnd : kValueEnd};
  }
  if (!RemovePrefix(tag, kOpen)) return {};
  const std::optional<std::string_view> name = XmlAttribute(tag, "name");
  if (!name) return {Contains(tag, " ") ? kText : kList};
  if (tag.starts_with("inv")) return {tag.ends_with("/>") ? kWholeCall : kCall, *name};
  const std::optional<std::string_view> string = XmlAttribute(tag, "string");
  if (string == "true") return {kParameter, *name, Said::kString};
  return {kParameter, *name, string == "false" ? Said::kJson : Said::kNothing};
}

std::unique_ptr<Parser> Make(const ParserSetup& setup) {
  return MakeTaggedCallParser(setup.next, {.bare = {kOpen}, .close = "</｜DSML｜tool_calls>"},
                              [setup](char, bool) { return MakeElementCallReader(setup, Read); });
}

Format MakeFormat(const FormatSetup& setup, Format answer) {
  const std::string marker = setup.spell(kMarker);
  const json::object tags{
      {"key_open", fmt::format(R"(<{}parameter name=")", marker)},
      {"key_close", {{"string", R"(" string="true">)"}, {"other", R"(" string="false">)"}}},
      {"value_close", fmt::format("</{}parameter>\n", marker)},
      {"reserved", kMarker}};
  // A call with no arguments has an empty line.
  const Format call =
      Sequence({Literal(fmt::format(R"(<{}invoke name=")", marker)),
                TaggedCall(setup.tools, Literal("\">\n"), tags), Optional(Literal("\n")),
                Literal(fmt::format("</{}invoke>\n", marker))});
  const Format block =
      Sequence({Literal(fmt::format("<{}tool_calls>\n", marker)), Calls(setup, call, Literal("")),
                Literal(fmt::format("</{}tool_calls>", marker))});
  return CallsOrAnswer(setup, block, block, AnyText({kMarker}), std::move(answer));
}

}  // namespace

Syntax DeepSeekV4ThoughtSyntax() { return ThoughtSyntax<kThink>(Detect); }

Syntax DeepSeekV4CallSyntax() {
  return {.detect = Detect, .make = Make, .markers = {kMarker}, .format = MakeFormat};
}

}  // namespace sluice
