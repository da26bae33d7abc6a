// <tool_call>
// {"name": "weather", "arguments": {"city": "Oslo"}}
// </tool_call>

#include <array>

#include "tokenizer_worker/parsers/json_call.h"
#include "tokenizer_worker/parsers/tagged_calls.h"

namespace sluice {
namespace {

constexpr std::array kOpeners = {kCallOpen};

bool Detect(std::string_view chat_template, bool /*has_token*/) {
  // GLM has the same tags around another syntax.
  return Contains(chat_template, kCallOpen) && !Contains(chat_template, "<arg_key>");
}

std::unique_ptr<Parser> Make(const ParserSetup& setup) {
  return MakeTaggedCallParser(setup, {kOpeners}, [output = &setup.output](std::string_view) {
    return std::make_unique<JsonCallReader>(*output, nullptr);
  });
}

Format MakeFormat(const FormatSetup& setup, Format answer) {
  return TaggedCallFormat(setup, JsonCall(setup.tools, "arguments"), AnyText({kCallOpen}),
                          std::move(answer));
}

}  // namespace

Syntax HermesSyntax() {
  return {.detect = Detect, .make = Make, .markers = {kCallOpen, kCallClose}, .format = MakeFormat};
}

}  // namespace sluice
