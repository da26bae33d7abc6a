#include "frontend/template_options.h"

#include <algorithm>
#include <array>

namespace sluice::frontend {

void ParseReasoningEffort(const Field& field, proto::Conversation& chat) {
  if (!field) return;
  constexpr std::array<std::string_view, 7> kEfforts{"none", "minimal", "low", "medium",
                                                     "high", "xhigh",   "max"};
  const std::string effort = field.is_string() ? field.String() : "";
  if (std::ranges::find(kEfforts, effort) == kEfforts.end()) {
    field.Expected("one of none, minimal, low, medium, high, xhigh and max");
  }
  chat.set_thinking(effort != "none");
  if (chat.thinking()) chat.set_reasoning_effort(effort);
}

void ParseTemplateArguments(const Field& body, proto::Conversation& chat) {
  if (const Field arguments = body["chat_template_kwargs"];
      arguments && !arguments.Object().empty()) {
    chat.set_template_arguments_json(arguments.Serialize());
  }
}

}  // namespace sluice::frontend
