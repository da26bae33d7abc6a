#include "tokenizer_worker/chat/template_traits.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "tokenizer_worker/parsers/parser.h"
#include "tokenizer_worker/requests/request_error.h"

namespace sluice {
namespace {

constexpr auto kEfforts =
    std::to_array<std::string_view>({"minimal", "low", "medium", "high", "xhigh", "max"});

// Some templates insist on ids of nine characters.
constexpr std::string_view kToolLoop = R"({
  "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters":
      {"type": "object", "properties": {"p": {"type": "string", "description": "d"}}}}}],
  "messages": [
    {"role": "user", "content": "u"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "call00001", "type": "function",
        "function": {"name": "f", "arguments": {"p": "FIRST"}}}]},
    {"role": "tool", "content": "r", "tool_call_id": "call00001"}]})";

constexpr std::string_view kTurns = R"({"messages": [
    {"role": "user", "content": "u"}, {"role": "assistant", "content": "FIRST"},
    {"role": "user", "content": "u"}]})";

class Prober {
 public:
  Prober(const jinja::Template& chat_template, const json::object& trusted)
      : template_(&chat_template), trusted_(trusted) {
    trusted_["add_generation_prompt"] = true;
  }

  // Empty if the template fails.
  std::string Render(const json::value& variables) const {
    try {
      return template_->Render(trusted_, variables.get_object()).text;
    } catch (const Error&) {
      return {};
    }
  }

  bool Shows(const json::value& variables, std::string_view text) const {
    return Contains(Render(variables), text);
  }

 private:
  const jinja::Template* template_;
  json::object trusted_;
};

json::object& Assistant(json::value& variables) {
  return variables.at("messages").at(1).as_object();
}

json::value& Arguments(json::value& call) { return call.at("function").at("arguments"); }

bool Quotes(std::string_view source, std::string_view word) {
  return Contains(source, fmt::format("'{}'", word)) ||
         Contains(source, fmt::format("\"{}\"", word));
}

bool TakesLateSystem(const Prober& prober) {
  json::value turns = ParseJson(kTurns, "the probe");
  if (!prober.Shows(turns, "FIRST")) return true;
  json::array& messages = turns.at("messages").as_array();
  messages.insert(messages.begin() + 2, json::object{{"role", "system"}, {"content", "SECOND"}});
  const std::string text = prober.Render(turns);
  return text.find("SECOND", text.find("FIRST")) != std::string::npos;
}

std::string BetweenTurns(const Prober& prober, std::string_view source) {
  json::value turns = ParseJson(kTurns, "the probe");
  turns.at("messages").at(0).at("content") = "SECOND";
  // No request has this role of DeepSeek's, so none may write its marker.
  if (const char* role = "latest_reminder"; Quotes(source, role))
    turns.at("messages").as_array().push_back(json::object{{"role", role}, {"content", "r"}});
  const std::string text = prober.Render(turns);
  return text.substr(std::min(text.find("SECOND"), text.size()));
}

// `variables` without its message at `index`.
json::value Without(json::value variables, int index) {
  json::array& messages = variables.at("messages").as_array();
  messages.erase(messages.begin() + index);
  return variables;
}

bool ListsTools(const Prober& prober, std::string_view source) {
  json::value question = Without(Without(ParseJson(kToolLoop, "the probe"), 2), 1);
  question.at("tools").at(0).at("function").at("name") = "FIRST";
  const std::string text = prober.Render(question);
  return text.empty() ? Contains(source, "tools") : Contains(text, "FIRST");
}

// What an agent's compaction may leave of `loop`, which the template takes whole.
void ProbeCutHistory(const Prober& prober, json::value loop, TemplateTraits& traits) {
  loop.at("messages").at(2).at("content") = "SECOND";
  loop.at("tools").at(0).at("function").at("description") = "THIRD";
  traits.result_needs_call =
      prober.Shows(loop, "SECOND") && !prober.Shows(Without(loop, 1), "SECOND");

  json::value cut = Without(loop, 0);
  traits.needs_user =
      !prober.Shows(cut, "FIRST") || (prober.Shows(loop, "THIRD") && !prober.Shows(cut, "THIRD"));
  cut.at("messages").as_array().push_back(loop.at("messages").at(0));
  if (!prober.Shows(cut, "FIRST")) traits.user_first = TemplateTraits::When::kWithTools;
}

void ProbeUserAfterResult(const Prober& prober, json::value loop, TemplateTraits& traits) {
  json::array& messages = loop.at("messages").as_array();
  messages.push_back(json::value(messages[0]));
  if (prober.Shows(loop, "FIRST")) return;
  messages.insert(messages.end() - 1, json::object{{"role", "assistant"}, {"content", "a"}});
  traits.result_needs_answer = prober.Shows(loop, "FIRST");
}

void ProbeCallIds(const Prober& prober, json::value loop, TemplateTraits& traits) {
  for (const char* id : {"1", "call_0123456789abcdef"}) {
    Assistant(loop)["tool_calls"].at(0).at("id") = id;
    loop.at("messages").at(2).at("tool_call_id") = id;
    if (!prober.Shows(loop, "FIRST")) traits.short_call_ids = true;
  }
}

void ProbeToolLoop(const Prober& prober, TemplateTraits& traits) {
  json::value loop = ParseJson(kToolLoop, "the probe");
  json::value changed = loop;
  Arguments(Assistant(changed)["tool_calls"].at(0)) = R"({"p": "FIRST"})";
  const bool takes_string = prober.Shows(changed, "FIRST");
  if (!prober.Shows(loop, "FIRST")) {
    if (!takes_string) return;
    traits.arguments = TemplateTraits::Arguments::kString;
    loop = changed;
  } else if (!takes_string) {
    traits.arguments = TemplateTraits::Arguments::kObject;
  }
  ProbeCutHistory(prober, loop, traits);
  ProbeUserAfterResult(prober, loop, traits);
  ProbeCallIds(prober, loop, traits);
  traits.flawed_harmony =
      prober.Shows(loop, "<|start|>developer<|message|>") &&
      prober.Shows(loop, R"(functions.f to=assistant<|channel|>commentary<|message|>"r"<|end|>)");

  changed = loop;
  json::array& calls = Assistant(changed)["tool_calls"].as_array();
  calls.push_back(json::value(calls[0]));
  calls[1].at("function").at("name") = "SECOND";
  traits.parallel_calls = prober.Shows(changed, "SECOND");

  changed = loop;
  changed.at("tools").at(0).at("function").as_object().erase("description");
  traits.needs_descriptions = !prober.Shows(changed, "FIRST");

  for (const char* field : {"reasoning_content", "thinking", "reasoning"}) {
    changed = loop;
    Assistant(changed)[field] = "SECOND";
    if (!prober.Shows(changed, "SECOND")) continue;
    traits.reasoning_field = field;
    Assistant(changed)["content"] = "THIRD";
    changed.at("messages").at(2).at("content") = "FOURTH";
    const std::string text = prober.Render(changed);
    traits.text_beside_reasoning = Contains(text, "SECOND");
    traits.text_after_results = text.find("THIRD", text.find("FOURTH")) != std::string::npos;
    break;
  }
}

void ProbeEfforts(const Prober& prober, std::string_view source, TemplateTraits& traits) {
  if (Contains(source, "thinking_effort")) traits.effort_variable = "thinking_effort";
  if (!Contains(source, traits.effort_variable)) return;
  json::value turns = ParseJson(kTurns, "the probe");
  turns.as_object()["enable_thinking"] = true;
  const auto with = [&](std::string_view effort) {
    turns.as_object()[traits.effort_variable] = effort;
    return prober.Render(turns);
  };
  const std::string unheard_of = with("unheard-of");
  // One that takes any word was trained on the usual three, and on those that it names. But GLM's
  // tells "low" from other words, and takes "medium" like any of them for its highest effort.
  const bool lacks_medium = with("medium") == unheard_of && with("low") != unheard_of;
  for (int rank = 0; rank < std::ssize(kEfforts); ++rank) {
    const std::string_view effort = kEfforts[rank];
    const bool usual = effort == "low" || (effort == "medium" && !lacks_medium) || effort == "high";
    if (unheard_of.empty() ? !with(effort).empty() : usual || Quotes(source, effort))
      traits.efforts.push_back(rank);
  }
}

}  // namespace

TemplateTraits ProbeTemplate(const jinja::Template& chat_template, std::string_view source,
                             const json::object& trusted) {
  const Prober prober(chat_template, trusted);
  TemplateTraits traits;
  traits.developer_role = Quotes(source, "developer");
  traits.between_turns = BetweenTurns(prober, source);
  traits.lists_tools = ListsTools(prober, source);
  traits.writes_calls = Contains(source, "tool_calls");
  ProbeToolLoop(prober, traits);
  traits.late_system = traits.flawed_harmony || TakesLateSystem(prober);
  const json::value plain = ParseJson(kTurns, "the probe");
  if (prober.Shows(plain, "FIRST") && !prober.Shows(Without(plain, 0), "FIRST"))
    traits.user_first = TemplateTraits::When::kAlways;
  ProbeEfforts(prober, source, traits);
  const auto with_thinking = [&](bool on) {
    json::value turns = ParseJson(kTurns, "the probe");
    for (const char* name : kThinkingVariables) turns.as_object()[name] = on;
    return prober.Render(turns);
  };
  traits.thinking_switch = with_thinking(true) != with_thinking(false);
  return traits;
}

std::string_view NearestEffort(const TemplateTraits& traits, std::string_view effort) {
  const auto wanted = std::ranges::find(kEfforts, effort) - kEfforts.begin();
  if (wanted == std::ssize(kEfforts)) {
    throw InvalidRequest("reasoning_effort",
                         "the reasoning effort \"{}\" is not known: use minimal, low, medium, "
                         "high, xhigh or max",
                         effort);
  }
  if (traits.efforts.empty()) return {};
  int nearest = traits.efforts[0];
  for (const int rank : traits.efforts) {
    if (std::abs(rank - wanted) <= std::abs(nearest - wanted)) nearest = rank;
  }
  return kEfforts[nearest];
}

}  // namespace sluice
