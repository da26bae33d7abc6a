#include "tokenizer_worker/chat/content_parts.h"

#include <utility>

#include "tokenizer_worker/parsers/characters.h"

namespace sluice {
namespace {

constexpr char kMarkEdge = '\xFF';

json::object TextPart(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

json::array PartsOf(std::string_view text, std::vector<ShownImage>& images) {
  json::array parts;
  bool has_text = false;
  for (size_t start = 0; (start = text.find(kMarkEdge)) != std::string_view::npos;) {
    const size_t end = text.find(kMarkEdge, start + 1);
    if (start > 0) parts.push_back(TextPart(text.substr(0, start)));
    has_text = has_text || !Trimmed(text.substr(0, start)).empty();
    parts.push_back(json::object{{"type", "image"}});
    const size_t index = std::stoul(std::string(text.substr(start + 1, end - start - 1)));
    text.remove_prefix(end + 1);
    images.push_back({index, Trimmed(text).empty(), has_text});
  }
  if (!text.empty() || parts.empty()) parts.push_back(TextPart(text));
  return parts;
}

}  // namespace

std::string ImageMark(size_t index) { return kMarkEdge + std::to_string(index) + kMarkEdge; }

bool NeedsParts(const jinja::Template& chat_template, const json::object& trusted) {
  constexpr std::string_view kText = "FIRST";
  const auto shows = [&](json::value content) {
    json::object variables{{"add_generation_prompt", true}};
    variables["messages"].emplace_array().push_back(
        json::object{{"role", "user"}, {"content", std::move(content)}});
    try {
      return Contains(chat_template.Render(trusted, variables).text, kText);
    } catch (const Error&) {
      return false;
    }
  };
  return !shows(json::string(kText)) && shows(json::array(1, TextPart(kText)));
}

std::vector<ShownImage> SplitIntoParts(json::array& messages, bool all) {
  std::vector<ShownImage> images;
  for (json::value& message : messages) {
    json::value* content = message.as_object().if_contains("content");
    if (content == nullptr || !content->is_string()) continue;
    const std::string_view text = content->get_string();
    if (all || text.find(kMarkEdge) != std::string_view::npos) *content = PartsOf(text, images);
  }
  return images;
}

}  // namespace sluice
