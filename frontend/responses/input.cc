#include "frontend/responses/input.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <utility>

#include "frontend/fields/image.h"
#include "frontend/responses/custom_input.h"
#include "frontend/responses/tools.h"

namespace sluice::frontend::responses {
namespace {

constexpr size_t kMaxParts = 65536;

// What hosted tools leave in a conversation that began elsewhere, and Codex's notes to itself.
constexpr std::array kUnseenItems{"clock_call",
                                  "clock_call_output",
                                  "code_interpreter_call",
                                  "current_time_reminder",
                                  "file_search_call",
                                  "ghost_snapshot",
                                  "image_generation_call",
                                  "mcp_approval_request",
                                  "mcp_approval_response",
                                  "mcp_call",
                                  "mcp_list_tools",
                                  "multi_agent_call",
                                  "multi_agent_call_output",
                                  "other",
                                  "program",
                                  "program_output",
                                  "reasoning_deadline",
                                  "tool_search_call",
                                  "web_search_call"};

// OpenAI's tools that a client runs. Each has the items NAME_call and NAME_call_output.
struct BuiltInTool {
  std::string_view name;
  const char* arguments;  // The member of its call that holds them.
};
constexpr std::array kBuiltInTools{
    BuiltInTool{"local_shell", "action"}, BuiltInTool{"shell", "action"},
    BuiltInTool{"apply_patch", "operation"}, BuiltInTool{"computer", "action"}};

proto::Message& AddText(const std::string& role, std::string text,
                        proto::Conversation& conversation) {
  proto::Message& message = *conversation.add_messages();
  message.set_role(role);
  message.set_content(std::move(text));
  return message;
}

proto::Message& AssistantTurn(proto::Conversation& conversation) {
  auto& messages = *conversation.mutable_messages();
  if (messages.empty() || messages.rbegin()->role() != "assistant") {
    proto::Message& message = *messages.Add();
    message.set_role("assistant");
    message.set_content("");
  }
  return *messages.rbegin();
}

void AddMessage(const Field& item, Media media, proto::Conversation& conversation) {
  const Field field = item["role"];
  std::string role = field.is_string() ? field.String() : "";
  if (role == "developer") role = "system";
  if (role != "system" && role != "user" && role != "assistant") {
    field.Expected("one of system, developer, user and assistant");
  }
  if (role != "assistant")
    return ParseContent(item["content"], media).MoveTo(AddText(role, "", conversation));
  std::string reasoning;
  Content content = ParseContent(item["content"], media, &reasoning);
  proto::Message& turn = AssistantTurn(conversation);
  std::move(content).MoveToParagraph(turn);
  if (!reasoning.empty()) AddParagraph(*turn.mutable_reasoning(), reasoning);
}

// Codex puts a task in `encrypted_content` also where no server of OpenAI's has encrypted it.
std::string OtherPartText(const Field& part) {
  constexpr std::string_view kFernetPrefix = "gAAAAA";
  if (const Field sealed = part["encrypted_content"]) {
    std::string text = sealed.String();
    if (!text.starts_with(kFernetPrefix)) return text;
  }
  // Such as a command's streams and exit code.
  return part["type"] ? LeftOutNote(part["type"].String()) : json::serialize(part.Object());
}

// No type of part is refused: an agent cannot take back what its tool returned or another agent
// sent.
Content AnyContent(const Field& content) {
  const bool is_one = content.is_string() || content.is_object();
  if (!is_one && !content.is_array()) content.Expected("a string or an array of parts");
  Content parsed;
  for (const Field& part : is_one ? std::vector{content} : content.Items(kMaxParts)) {
    if (IsImage(part)) {
      parsed.AddImage(part, Media::kNote);
    } else if (part.is_string() || part["text"]) {
      parsed.AddPart((part.is_string() ? part : part["text"]).String());
    } else {
      parsed.AddLine(OtherPartText(part));
    }
  }
  return parsed;
}

void AddAgentMessage(const Field& item, proto::Conversation& conversation) {
  proto::Message& message = AddText(
      "user",
      fmt::format("Message from {} to {}:\n", item["author"].String(), item["recipient"].String()),
      conversation);
  if (item["content"]) AnyContent(item["content"]).MoveTo(message);
}

void AddReasoning(const Field& item, proto::Conversation& conversation) {
  std::string text;
  for (const Field& part :
       item[item["content"].is_off() ? "summary" : "content"].Items(kMaxParts)) {
    AddParagraph(text, part["text"].String());
  }
  if (!text.empty()) AddParagraph(*AssistantTurn(conversation).mutable_reasoning(), text);
}

void AddCall(const Field& id, std::string name, std::string arguments,
             proto::Conversation& conversation) {
  proto::ToolCall& call = *AssistantTurn(conversation).add_tool_calls();
  call.set_id(id.String());
  call.set_name(std::move(name));
  call.set_arguments_json(std::move(arguments));
}

void AddNamedCall(const Field& item, std::string arguments, proto::Conversation& conversation) {
  const Field space = item["namespace"];
  AddCall(item["call_id"], FlatName(space ? space.String() : "", item["name"].String()),
          std::move(arguments), conversation);
}

void AddOutput(const Field& id, const Field& output, proto::Conversation& conversation) {
  proto::Message& message = AddText("tool", "", conversation);
  AnyContent(output).MoveTo(message);
  if (id) message.set_tool_call_id(id.String());
}

// Returns whether the item is of a built-in tool.
bool AddBuiltIn(const Field& item, std::string_view type, proto::Conversation& conversation) {
  const Field id = item[item["call_id"] || !item["id"] ? "call_id" : "id"];
  for (const auto& [name, arguments] : kBuiltInTools) {
    if (!type.starts_with(name)) continue;
    if (type.substr(name.size()) == "_call") {
      AddCall(id, std::string(name), item[arguments] ? item[arguments].Serialize() : "{}",
              conversation);
      return true;
    }
    if (type.substr(name.size()) == "_call_output") {
      AddOutput(id, item[item["output"] ? "output" : "status"], conversation);
      return true;
    }
  }
  return false;
}

}  // namespace

void AddItem(const Field& item, Media media, proto::Conversation& conversation) {
  const std::string type = item["type"] ? item["type"].String() : "message";
  if (type == "message") {
    AddMessage(item, media, conversation);
  } else if (type == "agent_message") {
    AddAgentMessage(item, conversation);
  } else if (type == "reasoning") {
    AddReasoning(item, conversation);
  } else if (type == "function_call") {
    const Field arguments = item["arguments"];
    AddNamedCall(item, arguments.is_off() ? "{}" : arguments.String(), conversation);
  } else if (type == "custom_tool_call") {
    AddNamedCall(item, CustomArguments(item["input"].String()), conversation);
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    AddOutput(item["call_id"], item["output"], conversation);
  } else if (type == "compaction" || type == "compaction_summary" || type == "context_compaction") {
    AddText("user", LeftOutNote("encrypted summary of the earlier conversation"), conversation);
  } else if (std::ranges::count(kUnseenItems, type) == 0 && !AddBuiltIn(item, type, conversation)) {
    item.Unsupported(fmt::format("has the type \"{}\", which this server cannot read", type));
  }
}

proto::Conversation WithInstructions(const std::string& instructions,
                                     const proto::Conversation& history) {
  proto::Message system;
  system.set_role("system");
  system.set_content(instructions);
  auto next = history.messages().begin();
  const auto end = history.messages().end();
  for (; next != end && next->role() == "system"; ++next) Content(*next).MoveToParagraph(system);

  proto::Conversation conversation;
  if (!system.content().empty() || !system.images().empty())
    *conversation.add_messages() = std::move(system);
  for (; next != end; ++next) *conversation.add_messages() = *next;
  return conversation;
}

}  // namespace sluice::frontend::responses
