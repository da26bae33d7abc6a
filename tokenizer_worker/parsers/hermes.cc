// <tool_call>
// {"name": "weather", "arguments": {"city": "Oslo"}}
// </tool_call>

#include "tokenizer_worker/parsers/tagged_calls.h"

namespace sluice {
namespace {

bool Detect(std::string_view chat_template, bool /*has_token*/) {
  return Contains(chat_template, kCallOpen);
}

std::unique_ptr<Parser> Make(const ParserSetup& setup) { return MakeJsonOrXmlCallParser(setup); }

Format MakeFormat(const FormatSetup& setup, Format answer) {
  return TaggedCallFormat(setup, JsonCall(setup.tools, "arguments"), std::move(answer));
}

}  // namespace

Syntax HermesSyntax() {
  return {.detect = Detect, .make = Make, .markers = {kCallOpen, kCallClose}, .format = MakeFormat};
}

}  // namespace sluice
