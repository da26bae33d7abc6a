#pragma once

#include <functional>
#include <memory>
#include <span>

#include "tokenizer_worker/parsers/call_reader.h"

namespace sluice {

constexpr std::string_view kCallOpen = "<tool_call>";
constexpr std::string_view kCallClose = "</tool_call>";

// A parser of text with calls in <tool_call> tags, whatever is inside them. `openers` are the tags
// that may begin a call, and `make_reader` is told which one did. If no call follows, it is text.
std::unique_ptr<Parser> MakeTaggedCallParser(
    const ParserSetup& setup, std::span<const std::string_view> openers,
    std::function<std::unique_ptr<CallReader>(std::string_view opener)> make_reader);

// Its format. `body` is one call without the tags, and `text` is what cannot be taken for a call.
Format TaggedCallFormat(const FormatSetup& setup, Format body, const Format& text, Format answer);

}  // namespace sluice
