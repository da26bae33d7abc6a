#include "frontend/anthropic/messages.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace sluice::frontend::anthropic {
namespace {

constexpr size_t kMaxListItems = 100000;

// A run of messages with one role, which the API takes as one.
struct Turn {
  std::string role;
  std::vector<Field> blocks;
};

// Where a call stands in its message, and its tool.
struct CallSite {
  size_t position = SIZE_MAX;
  std::string name;
};
using CallsById = std::map<std::string, CallSite>;

// A string stands for one text block.
std::vector<Field> Blocks(const Field& content) {
  if (content.is_string()) return {content};
  if (!content.is_array()) content.Expected("a string or an array of content blocks");
  return content.Items(kMaxListItems);
}

std::string Type(const Field& block) { return block.is_string() ? "text" : block["type"].String(); }

void AppendLine(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += '\n';
  text += more;
}

std::string Text(const Field& block) {
  if (const std::string type = Type(block); type != "text") {
    block.Unsupported(fmt::format("has the type \"{}\", but this server reads only text", type));
  }
  return (block.is_string() ? block : block["text"]).String();
}

bool IsTextDocument(const Field& block) {
  if (Type(block) != "document") return false;
  const std::string source = block["source"]["type"].String();
  return source == "text" || source == "content";
}

// Text, or a document or search result under its heading.
std::string ReadableText(const Field& block) {
  const bool document = IsTextDocument(block);
  if (!document && Type(block) != "search_result") return Text(block);
  std::string text;
  for (const char* key : {"title", document ? "context" : "source"}) {
    if (block[key]) AppendLine(text, block[key].String());
  }
  const Field holder = document ? block["source"] : block;
  for (const Field& part : Blocks(holder[holder["data"] ? "data" : "content"])) {
    AppendLine(text, Text(part));
  }
  return text;
}

// An agent cannot take back what its tool returned: to refuse a screenshot would be to refuse every
// later request of that session. So the model is told what it cannot see.
std::string ResultText(const Field& block) {
  const std::string type = Type(block);
  if (type == "text" || type == "search_result" || IsTextDocument(block))
    return ReadableText(block);
  if (type == "tool_reference") return block["tool_name"].String();
  return fmt::format("[{} left out: this model reads only text]", type);
}

proto::Message ParseToolResult(const Field& block) {
  proto::Message message;
  message.set_role("tool");
  message.set_tool_call_id(block["tool_use_id"].String());
  std::string text;
  if (const Field content = block["content"]) {
    for (const Field& part : Blocks(content)) AppendLine(text, ResultText(part));
  }
  // Templates have no other way to show a failure.
  const bool failed =
      block["is_error"].Bool() || (block["status"] && block["status"].String() == "failed");
  message.set_content(failed ? "Error: " + text : text);
  return message;
}

void AddText(const char* role, std::string text, proto::Conversation& conversation) {
  proto::Message& message = *conversation.add_messages();
  message.set_role(role);
  message.set_content(std::move(text));
}

void AddUserTurn(const Turn& turn, CallsById& calls, proto::Conversation& conversation) {
  // Most templates show no ids, so the model pairs results with calls by their order.
  std::multimap<size_t, proto::Message> results;
  std::string text;
  for (const Field& block : turn.blocks) {
    if (Type(block) == "tool_result") {
      proto::Message result = ParseToolResult(block);
      const CallSite& call = calls[result.tool_call_id()];
      if (!call.name.empty()) result.set_name(call.name);
      results.emplace(call.position, std::move(result));
    } else {
      AppendLine(text, ReadableText(block));
    }
  }
  for (auto& [position, result] : results) *conversation.add_messages() = std::move(result);
  if (results.empty() || !text.empty()) AddText("user", std::move(text), conversation);
}

// What only Anthropic's servers can read or run, in a history that began there.
bool IsHosted(const std::string& type) {
  return type == "redacted_thinking" || type == "server_tool_use" || type == "mcp_tool_use" ||
         type.ends_with("_tool_result");
}

void AddAssistantTurn(const Turn& turn, CallsById& calls, proto::Conversation& conversation) {
  AddText("assistant", "", conversation);
  proto::Message& message = *conversation.mutable_messages()->rbegin();
  for (const Field& block : turn.blocks) {
    const std::string type = Type(block);
    if (type == "thinking") {
      AppendLine(*message.mutable_reasoning(), block["thinking"].String());
    } else if (type == "tool_use") {
      proto::ToolCall& call = *message.add_tool_calls();
      call.set_id(block["id"].String());
      call.set_name(block["name"].String());
      block["input"].Object();
      call.set_arguments_json(block["input"].Serialize());
      calls[call.id()] = {static_cast<size_t>(message.tool_calls_size()), call.name()};
    } else if (!IsHosted(type)) {
      AppendLine(*message.mutable_content(), Text(block));
    }
  }
}

std::string JoinText(const std::vector<Field>& blocks) {
  std::string text;
  for (const Field& block : blocks) AppendLine(text, Text(block));
  return text;
}

// Claude Code opens with a line that changes with each request, and would spoil the prefix cache.
std::string WithoutBillingHeader(std::string system) {
  if (!system.starts_with("x-anthropic-billing-header:")) return system;
  const size_t end = system.find('\n');
  return end == std::string::npos ? "" : system.substr(end + 1);
}

std::vector<Turn> ParseTurns(const Field& messages) {
  if (!messages) messages.Expected("an array of messages");
  std::vector<Turn> turns;
  for (const Field& message : messages.Items(kMaxListItems)) {
    const std::string role = message["role"].is_string() ? message["role"].String() : "";
    if (role != "user" && role != "assistant" && role != "system") {
      message["role"].Expected("one of user, assistant and system");
    }
    if (turns.empty() || turns.back().role != role) turns.push_back({.role = role});
    std::ranges::move(Blocks(message["content"]), std::back_inserter(turns.back().blocks));
  }
  if (turns.empty()) messages.Invalid("is empty, but needs at least one message");
  return turns;
}

}  // namespace

void ParseMessages(const Field& body, proto::Conversation& conversation) {
  if (const Field system = body["system"]) {
    std::string text = WithoutBillingHeader(JoinText(Blocks(system)));
    if (!text.empty()) AddText("system", std::move(text), conversation);
  }
  CallsById calls;
  for (const Turn& turn : ParseTurns(body["messages"])) {
    if (turn.role == "user") {
      AddUserTurn(turn, calls, conversation);
    } else if (turn.role == "assistant") {
      AddAssistantTurn(turn, calls, conversation);
    } else if (std::string text = JoinText(turn.blocks); !text.empty()) {
      AddText("system", std::move(text), conversation);
    }
  }
}

}  // namespace sluice::frontend::anthropic
