#include "frontend/fields/content.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "common/utf8.h"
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

void ParsePart(const Field& part, Media media, std::string* reasoning, Content& content) {
  if (part.is_string()) return content.AddPart(part.String());
  if (IsImage(part)) return content.AddImage(part, media);
  const std::string type = part["type"].String();
  if (type == "text" || type == "input_text" || type == "output_text")
    return content.AddPart(part["text"].String());
  if (type == "refusal") return content.AddPart(part["refusal"].String());
  if (type == "redacted_thinking") return;
  if (type != "thinking" && type != "reasoning" && type != "reasoning_text")
    return content.AddLine(ReplaceMedia(part, media));
  if (reasoning == nullptr) return content.AddLine(ThinkingText(part));
  AddParagraph(*reasoning, ThinkingText(part));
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

Content::Content(const proto::Message& message)
    : text_(message.content()),
      images_(message.images().begin(), message.images().end()),
      joins_(message.joins().begin(), message.joins().end()),
      end_(text_.empty() ? End::kNoText : End::kLine) {}

void Content::AddPart(std::string_view text) {
  if (end_ == End::kPart) joins_.push_back(text_.size());
  if (std::exchange(end_, End::kPart) != End::kNoText) text_ += '\n';
  text_ += text;
}

void Content::AddLine(std::string_view text) {
  if (text.empty()) return;
  EndLine();
  AddPart(text);
  EndLine();
}

void Content::EndLine() {
  if (end_ == End::kPart) end_ = End::kLine;
}

void Content::AddImage(const Field& part, Media media) {
  proto::Image& image = images_.emplace_back();
  try {
    image = ParseImage(part);
  } catch (const ApiError& error) {
    if (media == Media::kRefuse) throw;
    // Whether that matters depends on whether the model sees.
    image.set_fault(ToValidUtf8(error.what()));
    image.set_field(error.field());
    image.set_type(part["type"].String());
  }
  image.set_offset(text_.size());
  image.set_required(media == Media::kRefuse);
  end_ = End::kNoText;
}

void Content::MoveTo(proto::Message& message) && {
  for (proto::Image& image : images_) {
    image.set_offset(message.content().size() + image.offset());
    *message.add_images() = std::move(image);
  }
  for (const uint32_t join : joins_) message.add_joins(message.content().size() + join);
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
    parsed.AddPart(content.String());
    return parsed;
  }
  if (!content.is_array()) content.Expected("a string or an array of text parts");
  for (const Field& part : content.Items(kMaxParts)) ParsePart(part, media, reasoning, parsed);
  return parsed;
}

void AddParagraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

}  // namespace sluice::frontend
