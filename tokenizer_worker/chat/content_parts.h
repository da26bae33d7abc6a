// Messages whose content reaches a template as a list of parts.
//
// While a history is adapted, an image is a mark in its message's text, so it goes wherever that
// does. So is the place where two text parts meet. A mark is not UTF-8, so nobody can type one.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/json.h"
#include "tokenizer_worker/chat/history.h"
#include "tokenizer_worker/jinja/template.h"

namespace sluice {

std::string ImageMark(size_t index);
// Puts marks in place of the messages' `joins`.
void MarkJoins(Messages& messages);

// An image, in the order in which the template gets them.
struct ShownImage {
  size_t index = 0;
  bool ends_message = false;
  bool follows_text = false;  // Of its own message.
};

// Where a template takes a list of parts, which is found by rendering small conversations.
class ContentParts {
 public:
  ContentParts(const jinja::Template& chat_template, const json::object& trusted,
               const TemplateTraits& traits);

  // Takes the marks out of a template's `messages`. A content with images becomes a list. So does
  // one of several text parts if the template would write them, and otherwise line breaks join
  // them.
  std::vector<ShownImage> Split(json::array& messages) const;

 private:
  std::string reasoning_field_;
  bool needs_lists_ = false;     // It leaves out a content that is a plain string.
  std::set<std::string> kinds_;  // Of the messages whose text parts it writes.
};

}  // namespace sluice
