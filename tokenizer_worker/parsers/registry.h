#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "tokenizer_worker/parsers/parser.h"

namespace sluice {

// How a model writes its replies.
struct ReplySyntax {
  std::optional<Syntax> reasoning;
  std::optional<Syntax> tool_calls;
};

// The one that a model which was taught none follows best.
Syntax PlainCallSyntax();

struct ParserNames {
  std::string_view reasoning;
  std::string_view tool_calls;
};

// An empty name leaves the choice to the checkpoint, and "none" parses nothing. Throws an Error
// that lists the known names.
ReplySyntax ChooseSyntax(const ParserNames& names, std::string_view chat_template,
                         const std::function<bool(std::string_view)>& is_token);

}  // namespace sluice
