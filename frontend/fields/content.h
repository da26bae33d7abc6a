#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frontend/fields/field.h"
#include "proto/conversation.pb.h"

namespace sluice::frontend {

// What becomes of a sound, a file, or an image that the model cannot be shown. A client cannot take
// back what is in its history, so to refuse one there would be to refuse every later request. Only
// the newest message is refused.
enum class Media { kRefuse, kNote };

// Throws an ApiError, or returns the note that stands for a part that is not text.
std::string ReplaceMedia(const Field& part, Media media);
std::string LeftOutNote(std::string_view what);

// A message's text, and the images in it.
class Content {
 public:
  // A line break joins it to text before it, as in vLLM.
  void AddText(std::string_view text);
  // The same, unless either is empty.
  void AddLine(std::string_view text);
  // Or a note, if the part is faulty. Throws an ApiError.
  void AddImage(const Field& part, Media media);

  bool empty() const { return text_.empty() && images_.empty(); }
  // Each goes after what the message has.
  void MoveTo(proto::Message& message) &&;
  void MoveToParagraph(proto::Message& message) &&;

 private:
  std::string text_;
  std::vector<proto::Image> images_;
  bool after_text_ = false;
};

// A string, or an array of parts. Thinking parts go to `reasoning`, or count as text without one.
// Throws an ApiError.
Content ParseContent(const Field& content, Media media, std::string* reasoning = nullptr);

// Appends `paragraph`, with a blank line between if neither is empty.
void AddParagraph(std::string& text, std::string_view paragraph);

}  // namespace sluice::frontend
