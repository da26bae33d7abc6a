#pragma once

#include <functional>
#include <memory>
#include <span>

#include "tokenizer_worker/parsers/call_reader.h"

namespace sluice {

constexpr std::string_view kCallOpen = "<tool_call>";
constexpr std::string_view kCallClose = "</tool_call>";

struct CallTags {
  std::span<const std::string_view> openers;  // Those that may begin a call.
  std::string_view close = kCallClose;
  bool list = false;  // One pair holds a JSON array of calls.
};

// A parser of text with calls in tags, whatever is inside them. `make_reader` is told which tag
// began the call. If no call follows, it is text.
std::unique_ptr<Parser> MakeTaggedCallParser(
    const ParserSetup& setup, const CallTags& tags,
    std::function<std::unique_ptr<CallReader>(std::string_view opener)> make_reader);

// Its format. In free text, which is made of `text`, a `block` may stand anywhere. Otherwise the
// reply is `calls`, or the answer if there may be one.
Format CallsOrAnswer(const FormatSetup& setup, const Format& block, Format calls,
                     const Format& text, Format answer);

// The same with <tool_call> tags around each call's `body`.
Format TaggedCallFormat(const FormatSetup& setup, Format body, const Format& text, Format answer);

}  // namespace sluice
