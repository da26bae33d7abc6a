#include "tokenizer_worker/chat/chat_format.h"

#include <algorithm>

#include "common/text_file.h"
#include "tokenizer_worker/chat/built_in_template.h"
#include "tokenizer_worker/chat/harmony_prompt.h"
#include "tokenizer_worker/chat/history.h"
#include "tokenizer_worker/chat/plain_tools.h"
#include "tokenizer_worker/jinja/budget.h"
#include "tokenizer_worker/model/json_fields.h"
#include "tokenizer_worker/parsers/parser.h"
#include "tokenizer_worker/requests/request_error.h"

namespace sluice {
namespace {

// Put after the text to go on from, to find it in the prompt. The space shows whether the template
// trims that text.
constexpr std::string_view kContinueHere = "CONTINUE_FINAL_MESSAGE_TAG ";

void MarkContinuation(Messages& messages) {
  if (messages.empty() || messages.back().role() != "assistant") {
    throw InvalidRequest("messages", "only a last message from the assistant can be continued");
  }
  messages.back().mutable_content()->append(kContinueHere);
}

void CutAt(size_t end, jinja::Rendered& rendered) {
  rendered.text.resize(end);
  for (std::vector<jinja::Range>* ranges : {&rendered.from_request, &rendered.sealed}) {
    std::erase_if(*ranges, [&](jinja::Range range) { return range.begin >= end; });
    for (jinja::Range& range : *ranges) range.end = std::min(range.end, end);
  }
  std::erase_if(rendered.message_ends, [&](size_t offset) { return offset > end; });
}

void CutAtContinuation(jinja::Rendered& rendered) {
  const std::string& text = rendered.text;
  size_t end = text.rfind(Trimmed(kContinueHere));
  if (end == std::string::npos) {
    throw InvalidRequest("messages",
                         "the last message cannot be continued: the model's chat template leaves "
                         "its text out");
  }
  if (text.compare(end, kContinueHere.size(), kContinueHere) != 0) {
    while (end > 0 && IsWhitespace(text[end - 1])) --end;
  }
  CutAt(end, rendered);
}

// Markup may come from whoever wrote the system's prompt, and from the model. It may come from the
// user only where there are no tools: a client that does its own tool prompting writes it there.
// Calls that are spelled out put their arguments into the model's text.
jinja::Sealer SealerOf(bool has_tools, bool spelled_calls) {
  return [=](std::string_view role, std::string_view field) {
    if (field == "name" || field == "tool_calls" || field == "tool_call_id") return true;
    if (role == "user") return has_tools;
    if (role == "assistant") return spelled_calls;
    return role != "system" && role != "developer";
  };
}

// The template still writes the system message, with the model's identity, the date and the effort.
jinja::Rendered RenderHarmony(const jinja::Template& program, const json::object& trusted,
                              json::object variables, const Messages& messages,
                              const jinja::Sealer& is_sealed) {
  json::array tools;
  if (json::value* given = variables.if_contains("tools")) {
    tools = AsArray(*given, "tools");
    *given = ParseJson(R"([{"function": {"name": "f", "description": ""}}])", "the stand-in");
  }
  if (tools.empty()) variables.erase("tools");
  variables["messages"] = ParseJson(R"([{"role": "user", "content": ""}])", "the stand-in");
  jinja::Rendered rendered = program.Render(trusted, variables, is_sealed);
  const size_t end = rendered.text.rfind(tools.empty() ? "<|start|>user" : "<|start|>developer");
  CutAt(std::min(end, rendered.text.size()), rendered);
  constexpr const char* kGenerates = "add_generation_prompt";
  const bool generates = BoolField(variables, kGenerates, trusted.at(kGenerates).get_bool());
  AppendHarmony(messages, tools, generates, is_sealed, rendered);
  return rendered;
}

json::value ToolsVariable(const std::string& text, const TemplateTraits& traits) {
  json::value tools = ParseJson(text, "tools");
  if (!traits.needs_descriptions || !tools.is_array()) return tools;
  for (json::value& tool : tools.get_array()) {
    json::value* function = tool.is_object() ? tool.get_object().if_contains("function") : nullptr;
    if (function == nullptr || !function->is_object()) continue;
    json::value& description = function->get_object()["description"];
    if (description.is_null()) description = "";
  }
  return tools;
}

void SetThinking(const proto::Conversation& conversation, const TemplateTraits& traits,
                 json::object& variables) {
  std::string_view effort = conversation.reasoning_effort();
  if (conversation.has_thinking()) {
    for (const char* name : kThinkingVariables) variables[name] = conversation.thinking();
    // A model that cannot stop thinking can at least be brief.
    if (!conversation.thinking() && !traits.thinking_switch && effort.empty()) effort = "minimal";
  }
  if (!effort.empty()) effort = NearestEffort(traits, effort);
  if (!effort.empty()) variables[traits.effort_variable] = effort;
}

// All but `messages`.
json::object RequestVariables(const proto::Conversation& conversation, bool with_tools,
                              const TemplateTraits& traits) {
  constexpr const char* kField = "chat_template_kwargs";
  json::object variables;
  if (!conversation.template_arguments_json().empty()) {
    variables = AsObject(ParseJson(conversation.template_arguments_json(), kField), kField);
  }
  for (const char* name : {"messages", "tools"}) {
    if (variables.contains(name)) {
      throw InvalidRequest(kField, "{} cannot set \"{}\": use the request's own field", kField,
                           name);
    }
  }
  if (with_tools) variables["tools"] = ToolsVariable(conversation.tools_json(), traits);
  return variables;
}

}  // namespace

ChatFormat::Variant::Variant(std::string_view text, const json::object& trusted)
    : source(text),
      program(text),
      traits(ProbeTemplate(program, text, trusted)),
      parts(program, trusted, traits) {}

ChatFormat::ChatFormat(const std::filesystem::path& directory, const TokenizerConfig& config,
                       const proto::TokenizerOptions& options)
    : trusted_(config.named_tokens()) {
  trusted_["tools"] = nullptr;
  trusted_["documents"] = nullptr;
  if (const std::string& text = options.template_arguments_json(); !text.empty())
    defaults_ = ParseJson(text, "--chat-template-kwargs").as_object();
  if (!options.chat_template().empty()) {
    InFile("--chat-template", [&] { default_.emplace(options.chat_template(), trusted_); });
    return;
  }
  ReadTemplateFile(directory / "chat_template.jinja", default_);
  ReadTemplateFile(directory / "additional_chat_templates" / "tool_use.jinja", tool_use_);
  const auto read_from = [&](const char* name, const json::object& file) {
    if (const json::value* entry = FindField(file, "chat_template")) {
      InFile(is_directory(directory) ? directory / name : directory,
             [&] { ReadTemplates(*entry); });
    }
  };
  if (!default_) read_from("tokenizer_config.json", config.settings());
  if (!default_) {
    read_from("chat_template.json", ReadOptionalJsonFile(directory / "chat_template.json"));
  }
  if (default_) return;
  const std::string own = BuiltInTemplate(ReadOptionalJsonFile(directory / "config.json"));
  if (!own.empty()) default_.emplace(own, trusted_);
}

void ChatFormat::ReadTemplateFile(const std::filesystem::path& path,
                                  std::optional<Variant>& variant) const {
  if (!IsPresent(path)) return;
  const std::string text = ReadTextFile(path);
  if (text.empty()) throw Error("{} is empty: download it again", path.string());
  InFile(path, [&] { variant.emplace(text, trusted_); });
}

// One template, or a list of named ones.
void ChatFormat::ReadTemplates(const json::value& entry) {
  if (!entry.is_array()) {
    const std::string_view text = AsString(entry, "chat_template");
    if (!text.empty()) default_.emplace(text, trusted_);
    return;
  }
  for (const json::value& item : entry.get_array()) {
    const json::object& named = AsObject(item, "chat_template");
    const std::string_view name = StringField(named, "name");
    if (name == "default") default_.emplace(StringField(named, "template"), trusted_);
    if (name == "tool_use") tool_use_.emplace(StringField(named, "template"), trusted_);
  }
}

std::string_view ChatFormat::source() const {
  const auto& chosen = tool_use_ ? tool_use_ : default_;
  return chosen ? std::string_view(chosen->source) : std::string_view();
}

std::string_view ChatFormat::between_turns() const {
  return default_ ? std::string_view(default_->traits.between_turns) : std::string_view();
}

bool ChatFormat::lists_tools() const {
  const auto& chosen = tool_use_ ? tool_use_ : default_;
  return chosen && chosen->traits.lists_tools;
}

jinja::Rendered ChatFormat::Render(const proto::Conversation& conversation, bool with_tools,
                                   bool plain_calls, std::vector<ShownImage>* images) const {
  const auto& chosen = tool_use_ && with_tools ? tool_use_ : default_;
  if (!chosen) {
    throw InvalidRequest("messages",
                         "this model has no chat template: use /v1/completions, or start the "
                         "server with --chat-template FILE");
  }
  const bool continues = conversation.continue_final_message();
  json::object trusted = trusted_;
  for (const auto& [name, value] : defaults_) trusted[name] = value;
  trusted["add_generation_prompt"] = conversation.add_generation_prompt() && !continues;
  const TemplateTraits& traits = chosen->traits;
  SetThinking(conversation, traits, trusted);
  json::object variables = RequestVariables(conversation, with_tools, traits);
  Messages messages(conversation.messages().begin(), conversation.messages().end());
  if (!traits.flawed_harmony) MarkJoins(messages);
  const bool has_calls = std::ranges::any_of(
      messages, [](const auto& message) { return message.tool_calls_size() > 0; });
  const bool has_tools = !conversation.tools_json().empty();
  const bool list = with_tools && !traits.lists_tools;
  const bool spell = traits.writes_calls ? list && plain_calls : has_calls || list;
  if (spell) messages = SpellOutCalls(std::move(messages));
  if (list) ListTools(conversation.tools_json(), plain_calls, messages);
  messages = AdaptHistory(std::move(messages), has_tools || spell, with_tools, traits);
  if (continues) MarkContinuation(messages);
  const jinja::Sealer is_sealed = SealerOf(has_tools || spell, spell && has_calls);
  jinja::Rendered rendered;
  try {
    if (traits.flawed_harmony) {
      rendered = RenderHarmony(chosen->program, trusted, std::move(variables), messages, is_sealed);
    } else {
      variables["messages"] = MessagesVariable(std::move(messages), traits);
      std::vector<ShownImage> shown = chosen->parts.Split(variables["messages"].get_array());
      if (images != nullptr) *images = std::move(shown);
      rendered = chosen->program.Render(trusted, variables, is_sealed);
    }
  } catch (const jinja::RaisedByTemplate& error) {
    throw InvalidRequest("messages", "the model's chat template refuses these messages: {}",
                         error.what());
  } catch (const Error& error) {
    // A template that fails on three short messages too is broken, and compaction would not help.
    if (dynamic_cast<const jinja::OverBudget*>(&error) != nullptr && !traits.between_turns.empty())
      throw;
    throw InvalidRequest("messages", "these messages cannot be rendered: {}", error.what());
  }
  if (continues) CutAtContinuation(rendered);
  return rendered;
}

}  // namespace sluice
