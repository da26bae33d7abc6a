#include "tokenizer_worker/chat/content_parts.h"

#include <algorithm>
#include <utility>

#include "tokenizer_worker/parsers/characters.h"

namespace sluice {
namespace {

constexpr char kMarkEdge = '\xFF';
constexpr char kJoin = '\xFE';

json::object TextPart(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

void AddTextParts(std::string_view text, json::array& parts) {
  for (size_t end = 0; (end = text.find(kJoin)) != std::string_view::npos;) {
    parts.push_back(TextPart(text.substr(0, end)));
    text.remove_prefix(end + 1);
  }
  parts.push_back(TextPart(text));
}

json::array PartsOf(std::string_view text, std::vector<ShownImage>& images) {
  json::array parts;
  bool has_text = false;
  for (size_t start = 0; (start = text.find(kMarkEdge)) != std::string_view::npos;) {
    const size_t end = text.find(kMarkEdge, start + 1);
    if (start > 0) AddTextParts(text.substr(0, start), parts);
    has_text = has_text || !Trimmed(text.substr(0, start)).empty();
    parts.push_back(json::object{{"type", "image"}});
    const size_t index = std::stoul(std::string(text.substr(start + 1, end - start - 1)));
    text.remove_prefix(end + 1);
    images.push_back({index, Trimmed(text).empty(), has_text});
  }
  if (!text.empty() || parts.empty()) AddTextParts(text, parts);
  return parts;
}

void JoinByLineBreaks(json::value* text) {
  if (text != nullptr && text->is_string()) std::ranges::replace(text->get_string(), kJoin, '\n');
}

// Templates have a branch for each role, and some another for a late system message or for calls.
std::string KindOf(const json::array& messages, size_t index) {
  const json::object& message = messages[index].as_object();
  const std::string role(message.at("role").as_string());
  if (role == "system" && index > 0) return "late system";
  return message.contains("tool_calls") ? "calls" : role;
}

// An assistant's message before a tool's has the call.
json::array ConversationOf(const std::vector<std::string>& roles, const TemplateTraits& traits) {
  constexpr const char* kId = "call00001";
  Messages messages;
  for (const std::string& role : roles) {
    if (role == "tool") {
      proto::ToolCall& call = *messages.back().add_tool_calls();
      call.set_id(kId);
      call.set_name("f");
    }
    proto::Message& message = messages.emplace_back();
    message.set_role(role);
    message.set_content(std::string(1, 'a'));
    if (role == "tool") message.set_tool_call_id(kId);
  }
  return MessagesVariable(std::move(messages), traits);
}

}  // namespace

std::string ImageMark(size_t index) { return kMarkEdge + std::to_string(index) + kMarkEdge; }

void MarkJoins(Messages& messages) {
  for (proto::Message& message : messages) {
    for (const uint32_t join : message.joins()) message.mutable_content()->at(join) = kJoin;
  }
}

ContentParts::ContentParts(const jinja::Template& chat_template, const json::object& trusted,
                           const TemplateTraits& traits)
    : reasoning_field_(traits.reasoning_field) {
  const auto render = [&](json::array messages, size_t index, json::value content) {
    messages[index].at("content") = std::move(content);
    try {
      const json::object variables{{"add_generation_prompt", true}, {"messages", messages}};
      return chat_template.Render(trusted, variables).text;
    } catch (const Error&) {
      return std::string();
    }
  };
  json::array parts{TextPart("FIRST"), TextPart("SECOND")};
  parts[0].as_object()["unread"] = "THIRD";  // It shows if the list is printed as it is.
  const auto probe = [&](const std::vector<std::string>& roles, size_t index) {
    const json::array messages = ConversationOf(roles, traits);
    const std::string text = render(messages, index, parts);
    if (text.find("SECOND", text.find("FIRST")) != std::string::npos && !Contains(text, "THIRD"))
      kinds_.insert(KindOf(messages, index));
  };
  probe({"user"}, 0);
  needs_lists_ =
      !kinds_.empty() && !Contains(render(ConversationOf({"user"}, traits), 0, "FIRST"), "FIRST");
  probe({"system", "user"}, 0);
  probe({"user", "assistant", "user"}, 1);
  probe({"user", "assistant", "system", "user"}, 2);
  for (const size_t index : {1, 2}) probe({"user", "assistant", "tool"}, index);
}

std::vector<ShownImage> ContentParts::Split(json::array& messages) const {
  std::vector<ShownImage> images;
  for (size_t index = 0; index < messages.size(); ++index) {
    json::object& message = messages[index].as_object();
    JoinByLineBreaks(message.if_contains(reasoning_field_));  // The text may have been moved there.
    json::value& content = message.at("content");
    const auto has = [&](char mark) {
      return content.as_string().find(mark) != json::string::npos;
    };
    if (needs_lists_ || has(kMarkEdge) ||
        (has(kJoin) && kinds_.contains(KindOf(messages, index)))) {
      content = PartsOf(content.get_string(), images);
    } else {
      JoinByLineBreaks(&content);
    }
  }
  return images;
}

}  // namespace sluice
