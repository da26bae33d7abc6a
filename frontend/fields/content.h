#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frontend/fields/field.h"
#include "proto/conversation.pb.h"

namespace sluice::frontend {

// What becomes of a sound, a file, or an image for a model that sees none. A client cannot take
// back what is in its history, so to refuse one there would be to refuse every later request. Only
// the newest message is refused.
enum class Media { kRefuse, kNote };

// Throws an ApiError, or returns the note that stands for a part that is not text.
std::string ReplaceMedia(const Field& part, Media media);
std::string LeftOutNote(std::string_view what);

// A message's text, and the images in it.
class Content {
 public:
  Content() = default;
  explicit Content(const proto::Message& message);

  // The chat template joins it to a part before it, if it can.
  void AddPart(std::string_view text);
  // What has a line of its own, such as a note or a heading. An empty one is nothing.
  void AddLine(std::string_view text);
  // What comes next starts a line.
  void EndLine();
  // Throws an ApiError.
  void AddImage(const Field& part, Media media);

  bool empty() const { return text_.empty() && images_.empty(); }
  // Each goes after what the message has.
  void MoveTo(proto::Message& message) &&;
  void MoveToParagraph(proto::Message& message) &&;

 private:
  enum class End { kNoText, kPart, kLine };

  std::string text_;
  std::vector<proto::Image> images_;
  std::vector<uint32_t> joins_;  // As in proto::Message.
  End end_ = End::kNoText;
};

// A string, or an array of parts. Thinking parts go to `reasoning`, or count as text without one.
// Throws an ApiError.
Content ParseContent(const Field& content, Media media, std::string* reasoning = nullptr);

// Appends `paragraph`, with a blank line between if neither is empty.
void AddParagraph(std::string& text, std::string_view paragraph);

}  // namespace sluice::frontend
