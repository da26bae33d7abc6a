#include "frontend/anthropic/messages.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "frontend/fields/content.h"
#include "frontend/fields/image.h"

namespace sluice::frontend::anthropic {
namespace {

constexpr size_t kMaxListItems = 100000;

// A run of messages with one role, which the API takes as one.
struct Turn {
  std::string role;
  std::vector<Field> blocks;
  std::set<size_t> starts;      // Of the messages, each of which starts a line.
  size_t first_new = SIZE_MAX;  // From here on, the blocks are of the user's newest message.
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
  return (block.is_string() ? block : block["text"]).String();
}

bool IsTextDocument(const Field& block) {
  if (Type(block) != "document") return false;
  const std::string source = block["source"]["type"].String();
  return source == "text" || source == "content";
}

void AddTextOrImage(const Field& block, Media media, Content& content) {
  if (IsImage(block)) return content.AddImage(block, media);
  if (Type(block) != "text") return content.AddLine(ReplaceMedia(block, media));
  if (const std::string text = Text(block); !text.empty()) content.AddPart(text);
}

// Also a document or a search result, under its heading.
void AddReadable(const Field& block, Media media, Content& content) {
  const bool document = IsTextDocument(block);
  if (!document && Type(block) != "search_result") return AddTextOrImage(block, media, content);
  for (const char* key : {"title", document ? "context" : "source"}) {
    if (block[key]) content.AddLine(block[key].String());
  }
  const Field holder = document ? block["source"] : block;
  for (const Field& part : Blocks(holder[holder["data"] ? "data" : "content"])) {
    content.EndLine();
    AddTextOrImage(part, media, content);
  }
  content.EndLine();
}

// An agent cannot take back what its tool returned, so no type of block is refused.
void AddResultPart(const Field& block, Content& content) {
  const std::string type = Type(block);
  if (type == "text" || type == "search_result" || IsImage(block) || IsTextDocument(block))
    return AddReadable(block, Media::kNote, content);
  content.AddLine(type == "tool_reference" ? block["tool_name"].String() : LeftOutNote(type));
}

proto::Message ParseToolResult(const Field& block) {
  proto::Message message;
  message.set_role("tool");
  message.set_tool_call_id(block["tool_use_id"].String());
  Content result;
  if (const Field content = block["content"]) {
    for (const Field& part : Blocks(content)) AddResultPart(part, result);
  }
  // Templates have no other way to show a failure.
  if (block["is_error"].Bool() || (block["status"] && block["status"].String() == "failed"))
    message.set_content("Error: ");
  std::move(result).MoveTo(message);
  return message;
}

void AddMessage(const char* role, Content content, proto::Conversation& conversation) {
  proto::Message& message = *conversation.add_messages();
  message.set_role(role);
  std::move(content).MoveTo(message);
}

void AddUserTurn(const Turn& turn, CallsById& calls, proto::Conversation& conversation) {
  // Most templates show no ids, so the model pairs results with calls by their order.
  std::multimap<size_t, proto::Message> results;
  Content content;
  for (size_t i = 0; i < turn.blocks.size(); ++i) {
    const Field& block = turn.blocks[i];
    if (turn.starts.contains(i)) content.EndLine();
    if (Type(block) == "tool_result") {
      proto::Message result = ParseToolResult(block);
      const CallSite& call = calls[result.tool_call_id()];
      if (!call.name.empty()) result.set_name(call.name);
      results.emplace(call.position, std::move(result));
    } else {
      AddReadable(block, i < turn.first_new ? Media::kNote : Media::kRefuse, content);
    }
  }
  for (auto& [position, result] : results) *conversation.add_messages() = std::move(result);
  if (results.empty() || !content.empty()) AddMessage("user", std::move(content), conversation);
}

// What only Anthropic's servers can read or run, in a history that began there.
bool IsHosted(const std::string& type) {
  return type == "redacted_thinking" || type == "server_tool_use" || type == "mcp_tool_use" ||
         type == "mcp_tool_listing" || type == "fallback" || type.ends_with("_tool_result");
}

void AddAssistantTurn(const Turn& turn, CallsById& calls, proto::Conversation& conversation) {
  proto::Message& message = *conversation.add_messages();
  message.set_role("assistant");
  Content content;
  for (size_t i = 0; i < turn.blocks.size(); ++i) {
    const Field& block = turn.blocks[i];
    if (turn.starts.contains(i)) content.EndLine();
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
    } else if (type == "compaction") {
      if (block["content"]) content.AddLine(block["content"].String());
    } else if (!IsHosted(type)) {
      AddTextOrImage(block, Media::kNote, content);
    }
  }
  std::move(content).MoveTo(message);
}

// Claude Code opens with a line that changes with each request, and would spoil the prefix cache.
bool HasBillingHeader(const Field& block) {
  return Type(block) == "text" && Text(block).starts_with("x-anthropic-billing-header:");
}

void AddSystemTurn(const Turn& turn, proto::Conversation& conversation) {
  Content content;
  for (size_t i = 0; i < turn.blocks.size(); ++i) {
    const Field& block = turn.blocks[i];
    if (turn.starts.contains(i)) content.EndLine();
    if (!conversation.messages().empty() || !content.empty() || !HasBillingHeader(block)) {
      AddTextOrImage(block, Media::kNote, content);
    } else if (const std::string text = Text(block); text.find('\n') < text.size() - 1) {
      content.AddPart(text.substr(text.find('\n') + 1));
    }
  }
  if (!content.empty()) AddMessage("system", std::move(content), conversation);
}

// Returns the blocks that the model is shown.
std::vector<Field> SystemBlocks(const Field& message, bool user_follows, Changes& changes) {
  const Field effort = message["output_config"]["effort"];
  if (effort) changes.efforts.push_back(effort);
  if (!message["content"] && message["output_config"]) return {};
  std::vector<Field> shown;
  for (const Field& block : Blocks(message["content"])) {
    const std::string type = Type(block);
    (type == "tool_addition" || type == "tool_removal" ? changes.tools : shown).push_back(block);
  }
  if (user_follows && message["clear_at"].Is("next_user_message")) shown.clear();
  return shown;
}

std::vector<Turn> ParseTurns(const Field& messages, Changes& changes) {
  if (!messages) messages.Expected("an array of messages");
  const std::vector<Field> items = messages.Items(kMaxListItems);
  if (items.empty()) messages.Invalid("is empty, but needs at least one message");
  const Field* newest = items.data();  // Of the user's.
  for (const Field& message : items) {
    if (message["role"].Is("user")) newest = &message;
  }
  std::vector<Turn> turns;
  for (const Field& message : items) {
    const std::string role = message["role"].is_string() ? message["role"].String() : "";
    if (role != "user" && role != "assistant" && role != "system") {
      message["role"].Expected("one of user, assistant and system");
    }
    std::vector<Field> blocks = role == "system" ? SystemBlocks(message, &message < newest, changes)
                                                 : Blocks(message["content"]);
    if (role == "system" && blocks.empty()) continue;
    if (turns.empty() || turns.back().role != role) turns.push_back({.role = role});
    Turn& turn = turns.back();
    turn.starts.insert(turn.blocks.size());
    if (&message == newest) turn.first_new = turn.blocks.size();
    std::ranges::move(blocks, std::back_inserter(turn.blocks));
  }
  return turns;
}

}  // namespace

Changes ParseMessages(const Field& body, proto::Conversation& conversation) {
  if (const Field system = body["system"]) AddSystemTurn({.blocks = Blocks(system)}, conversation);
  CallsById calls;
  Changes changes;
  for (const Turn& turn : ParseTurns(body["messages"], changes)) {
    if (turn.role == "user") {
      AddUserTurn(turn, calls, conversation);
    } else if (turn.role == "assistant") {
      AddAssistantTurn(turn, calls, conversation);
    } else {
      AddSystemTurn(turn, conversation);
    }
  }
  return changes;
}

}  // namespace sluice::frontend::anthropic
