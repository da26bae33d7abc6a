#include "frontend/openai/messages.h"

#include "frontend/fields/content.h"

namespace sluice::frontend::openai {
namespace {

constexpr size_t kMaxListItems = 65536;

// Many chat templates skip a role that they do not know, so no other is let through.
std::string ParseRole(const Field& field) {
  std::string role = field.is_string() ? field.String() : "";
  if (role == "developer") return "system";
  if (role == "function") return "tool";
  for (const char* known : {"system", "user", "assistant", "tool"}) {
    if (role == known) return role;
  }
  field.Expected("one of system, developer, user, assistant and tool");
}

void ParseFunctionCall(const Field& function, proto::ToolCall& call) {
  call.set_name(function["name"].String());
  const Field arguments = function["arguments"];
  if (arguments.is_off()) {
    call.set_arguments_json("{}");
  } else {
    call.set_arguments_json(arguments.is_string() ? arguments.String() : arguments.Serialize());
  }
}

void ParseMessage(const Field& field, Media media, proto::Message& message) {
  message.set_role(ParseRole(field["role"]));
  if (const Field content = field["content"]; content || message.role() == "user") {
    std::string reasoning;
    ParseContent(content, media, message.role() == "assistant" ? &reasoning : nullptr)
        .MoveTo(message);
    if (!reasoning.empty()) message.set_reasoning(std::move(reasoning));
  }
  if (const Field name = field["name"]) message.set_name(name.String());
  if (const Field id = field["tool_call_id"]) message.set_tool_call_id(id.String());
  if (const Field reasoning =
          field[field["reasoning_content"] ? "reasoning_content" : "reasoning"]) {
    if (!reasoning.Is("") || !message.has_reasoning()) message.set_reasoning(reasoning.String());
  }
  for (const Field& item : field["tool_calls"].Items(kMaxListItems)) {
    proto::ToolCall& call = *message.add_tool_calls();
    if (const Field id = item["id"]) call.set_id(id.String());
    ParseFunctionCall(item["function"], call);
  }
  if (const Field call = field["function_call"]) ParseFunctionCall(call, *message.add_tool_calls());
}

}  // namespace

void ParseMessages(const Field& messages, proto::Conversation& conversation) {
  if (!messages) messages.Expected("an array of messages");
  const std::vector<Field> items = messages.Items(kMaxListItems);
  const Field* newest = nullptr;  // The user's, unless a tool's result follows it.
  for (const Field& item : items) {
    const std::string role = ParseRole(item["role"]);
    if (role == "user" || role == "tool") newest = role == "user" ? &item : nullptr;
  }
  for (const Field& item : items) {
    ParseMessage(item, &item == newest ? Media::kRefuse : Media::kNote,
                 *conversation.add_messages());
  }
  if (conversation.messages().empty()) messages.Invalid("is empty, but needs at least one message");
}

}  // namespace sluice::frontend::openai
