#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"

namespace sluice {

struct PromptEnd;

// What a model may write, as in proto::Constraint.format_json.
using Format = json::value;

Format Literal(std::string_view text);
Format Regex(std::string_view pattern);
// Text with no special token and none of these strings.
Format AnyText(const std::vector<std::string_view>& excluded = {});
// The same format, but that its AnyText has no `excluded` either.
Format Excluding(Format format, std::string_view excluded);
Format Sequence(std::vector<Format> elements);
Format Choice(std::vector<Format> elements);
Format Optional(Format content);
Format AnyNumberOf(Format content);
// The little that may stand between the parts of a reply.
Format Space();
// These take an index of the constraint's schemas.
Format JsonValue(int schema);
Format JsonArguments(int schema);

// {"name": NAME, "KEY": ARGUMENTS} for any of the tools, whose schemas are the constraint's first.
Format JsonCall(std::span<const std::string> tools, std::string_view arguments_key,
                Format ending = Literal("}"));

// The name of any of the tools, `after_name`, and its arguments in the "tags" of grammar/format.h.
Format TaggedCall(std::span<const std::string> tools, const Format& after_name,
                  const json::object& tags);

// What a request demands of its reply. All that it refers to outlives it.
struct FormatSetup {
  enum class Answer { kAnyText, kJson, kNone };

  const PromptEnd& prompt;
  // How a format has to write a marker, which depends on whether it is a special token.
  std::function<std::string(std::string_view marker)> spell;
  std::span<const std::string> tools;  // Those that may be called.
  bool one_call_only;
  Answer answer;  // What the reply is if it is not calls.
  // Of a syntax for reasoning: the answer is free text with calls in it, as a thought may be too.
  bool calls_in_text = false;
};

// One call, or several if the request allows them.
Format Calls(const FormatSetup& setup, const Format& call, Format separator);

// As proto::ThinkingBudget, but the endings are text.
struct ReasoningMarks {
  std::string opening;
  std::string closing;
  std::vector<std::string> endings;
};

}  // namespace sluice
