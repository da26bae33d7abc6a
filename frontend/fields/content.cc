#include "frontend/fields/content.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "frontend/api_error.h"
#include "frontend/fields/image.h"

namespace sluice::frontend {
namespace {

constexpr size_t kMaxParts = 65536;

// Parts of other types, such as another API's tool calls, must not be lost behind a note.
bool IsMedia(std::string_view type) {
  constexpr std::array<std::string_view, 7> kWords{"image",    "audio",      "video", "file",
                                                   "document", "screenshot", "upload"};
  return std::ranges::any_of(kWords,
                             [&](auto word) { return type.find(word) != std::string_view::npos; });
}

// Mistral's is a list of text parts.
std::string ThinkingText(const Field& part) {
  for (const char* key : {"thinking", "reasoning", "text"}) {
    if (!part[key]) continue;
    proto::Message thought;
    ParseContent(part[key], Media::kNote).MoveTo(thought);
    for (const proto::Image& image : thought.images())
      AddParagraph(*thought.mutable_content(), LeftOutNote(image.type()));
    return thought.content();
  }
  return "";
}

// Nothing if it adds nothing to the text.
std::optional<std::string> ParsePart(const Field& part, Media media, std::string* reasoning) {
  if (part.is_string()) return part.String();
  const std::string type = part["type"].String();
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"].String();
  if (type == "refusal") return part["refusal"].String();
  if (type == "redacted_thinking") return std::nullopt;
  if (type != "thinking" && type != "reasoning" && type != "reasoning_text") {
    return ReplaceMedia(part, media);
  }
  if (reasoning == nullptr) return ThinkingText(part);
  AddParagraph(*reasoning, ThinkingText(part));
  return std::nullopt;
}

}  // namespace

std::string ReplaceMedia(const Field& part, Media media) {
  const std::string type = part["type"].String();
  if (media == Media::kNote && IsMedia(type)) return LeftOutNote(type);
  part.Unsupported(
      fmt::format("has the type \"{}\", but this server reads only text and images", type));
}

std::string LeftOutNote(std::string_view what) {
  return fmt::format("[{} left out: this model reads only text]", what);
}

void Content::AddText(std::string_view text) {
  if (std::exchange(after_text_, true)) text_ += '\n';
  text_ += text;
}

void Content::AddLine(std::string_view text) {
  if (!text.empty()) AddText(text);
}

void Content::AddImage(const Field& part, Media media) {
  try {
    proto::Image& image = images_.emplace_back(ParseImage(part));
    image.set_offset(text_.size());
    image.set_required(media == Media::kRefuse);
    after_text_ = false;
  } catch (const ApiError&) {
    if (media == Media::kRefuse) throw;
    // The error's path would change with the history's length, and spoil the prefix cache.
    AddText(fmt::format("[{} left out: it is neither base64 nor a URL]", part["type"].String()));
  }
}

void Content::MoveTo(proto::Message& message) && {
  for (proto::Image& image : images_) {
    image.set_offset(message.content().size() + image.offset());
    *message.add_images() = std::move(image);
  }
  if (message.content().empty()) return message.set_content(std::move(text_));
  message.mutable_content()->append(text_);
}

void Content::MoveToParagraph(proto::Message& message) && {
  if (!message.content().empty() && !text_.empty()) message.mutable_content()->append("\n\n");
  std::move(*this).MoveTo(message);
}

Content ParseContent(const Field& content, Media media, std::string* reasoning) {
  Content parsed;
  if (content.is_string()) {
    parsed.AddText(content.String());
    return parsed;
  }
  if (!content.is_array()) content.Expected("a string or an array of text parts");
  for (const Field& part : content.Items(kMaxParts)) {
    if (IsImage(part)) {
      parsed.AddImage(part, media);
    } else if (const std::optional<std::string> text = ParsePart(part, media, reasoning)) {
      parsed.AddText(*text);
    }
  }
  return parsed;
}

void AddParagraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

}  // namespace sluice::frontend
