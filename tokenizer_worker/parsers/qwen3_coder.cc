// <tool_call>
// <function=weather>
// <parameter=city>
// Oslo
// </parameter>
// </function>
// </tool_call>

#include "tokenizer_worker/parsers/tagged_calls.h"

namespace sluice {
namespace {

constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";

bool Detect(std::string_view chat_template, bool /*has_token*/) {
  return Contains(chat_template, kCallOpen) && Contains(chat_template, kParameter);
}

std::unique_ptr<Parser> Make(const ParserSetup& setup) { return MakeJsonOrXmlCallParser(setup); }

// What ends a checked value for the parser. After a closing tag that is a whole line any tag does,
// or a model that is denied </function> would find itself back in the value.
constexpr std::string_view kValueEnd =
    R"(\n</parameter>\n<|</parameter>\s*(<parameter=|</function>|</tool_call>))";

Format MakeFormat(const FormatSetup& setup, Format answer) {
  const json::object tags{{"key_open", kParameter},
                          {"key_close", ">\n"},
                          {"value_close", "\n" + std::string(kParameterEnd) + "\n"},
                          {"reserved", kValueEnd}};
  Format body = Sequence(
      {Literal(kFunction), TaggedCall(setup.tools, Literal(">\n"), tags), Literal(kFunctionEnd)});
  return TaggedCallFormat(setup, std::move(body), std::move(answer));
}

}  // namespace

Syntax Qwen3CoderSyntax() {
  return {.detect = Detect, .make = Make, .markers = {kCallOpen, kCallClose}, .format = MakeFormat};
}

}  // namespace sluice
