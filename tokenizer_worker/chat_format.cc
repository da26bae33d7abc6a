#include "tokenizer_worker/chat_format.h"

#include "common/text_file.h"
#include "tokenizer_worker/json_fields.h"
#include "tokenizer_worker/request_error.h"

namespace sluice {
namespace {

std::optional<jinja::Template> ReadTemplateFile(const std::filesystem::path& path) {
  if (!IsPresent(path)) return std::nullopt;
  const std::string source = ReadTextFile(path);
  if (source.empty()) throw Error("{} is empty: download it again", path.string());
  return InFile(path, [&] { return jinja::Template(source); });
}

// Templates expect an object. What is not JSON stays a string: a model may have written it, and the
// client can only send it back.
json::value ParseArguments(const std::string& text) {
  if (text.empty()) return json::object();
  try {
    return ParseJson(text, "arguments");
  } catch (const Error&) {
    return json::string(text);
  }
}

json::object ToolCallVariable(const proto::ToolCall& call) {
  json::object function;
  function["name"] = call.name();
  function["arguments"] = ParseArguments(call.arguments_json());
  json::object variable;
  if (!call.id().empty()) variable["id"] = call.id();
  variable["type"] = "function";
  variable["function"] = std::move(function);
  return variable;
}

json::object MessageVariable(const proto::Message& message) {
  json::object variable;
  variable["role"] = message.role();
  // No content becomes "", as in vLLM: given None, many templates fail or print the word.
  variable["content"] = message.content();
  if (message.has_reasoning()) variable["reasoning_content"] = message.reasoning();
  if (message.has_name()) variable["name"] = message.name();
  if (message.has_tool_call_id()) variable["tool_call_id"] = message.tool_call_id();
  if (!message.tool_calls().empty()) {
    json::array& calls = variable["tool_calls"].emplace_array();
    for (const proto::ToolCall& call : message.tool_calls())
      calls.push_back(ToolCallVariable(call));
  }
  return variable;
}

json::object RequestVariables(const proto::Conversation& conversation) {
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
  if (!conversation.tools_json().empty()) {
    variables["tools"] = ParseJson(conversation.tools_json(), "tools");
  }
  json::array& messages = variables["messages"].emplace_array();
  for (const proto::Message& message : conversation.messages()) {
    messages.push_back(MessageVariable(message));
  }
  return variables;
}

}  // namespace

ChatFormat::ChatFormat(const std::filesystem::path& directory, const TokenizerConfig& config)
    : named_tokens_(config.named_tokens()),
      default_(ReadTemplateFile(directory / "chat_template.jinja")),
      tool_use_(ReadTemplateFile(directory / "additional_chat_templates" / "tool_use.jinja")) {
  const auto read_from = [&](const char* name, const json::object& file) {
    if (const json::value* entry = FindField(file, "chat_template")) {
      InFile(directory / name, [&] { ReadTemplates(*entry); });
    }
  };
  if (!default_) read_from("tokenizer_config.json", config.settings());
  if (!default_) {
    read_from("chat_template.json", ReadOptionalJsonFile(directory / "chat_template.json"));
  }
}

// One template, or a list of named ones.
void ChatFormat::ReadTemplates(const json::value& entry) {
  if (!entry.is_array()) {
    const std::string_view source = AsString(entry, "chat_template");
    if (!source.empty()) default_.emplace(source);
    return;
  }
  for (const json::value& item : entry.get_array()) {
    const json::object& named = AsObject(item, "chat_template");
    const std::string_view name = StringField(named, "name");
    if (name == "default") default_.emplace(StringField(named, "template"));
    if (name == "tool_use") tool_use_.emplace(StringField(named, "template"));
  }
}

jinja::Rendered ChatFormat::Render(const proto::Conversation& conversation) const {
  const auto& chosen = tool_use_ && !conversation.tools_json().empty() ? tool_use_ : default_;
  if (!chosen) {
    throw InvalidRequest("messages",
                         "this model has no chat template: use /v1/completions, or put a "
                         "chat_template.jinja in its folder");
  }
  json::object trusted = named_tokens_;
  trusted["add_generation_prompt"] = conversation.add_generation_prompt();
  trusted["tools"] = nullptr;
  trusted["documents"] = nullptr;
  const json::object from_request = RequestVariables(conversation);
  try {
    return chosen->Render(trusted, from_request);
  } catch (const jinja::RaisedByTemplate& error) {
    throw InvalidRequest("messages", "the model's chat template refuses these messages: {}",
                         error.what());
  } catch (const Error& error) {
    throw InvalidRequest("messages", "these messages cannot be rendered: {}", error.what());
  }
}

}  // namespace sluice
