// Messages whose content reaches a template as a list of parts.
//
// While a history is adapted, an image is a mark in its message's text, so it goes wherever that
// does. A mark is not UTF-8, so nobody can type one.
#pragma once

#include <string>
#include <vector>

#include "common/json.h"
#include "tokenizer_worker/jinja/template.h"

namespace sluice {

std::string ImageMark(size_t index);

// An image, in the order in which the template gets them.
struct ShownImage {
  size_t index = 0;
  bool ends_message = false;
  bool follows_text = false;  // Of its own message.
};

// Whether the template leaves out a content that is a plain string, and writes a list.
bool NeedsParts(const jinja::Template& chat_template, const json::object& trusted);

// Makes a list of each content in a template's `messages` that has marks, or of `all`.
std::vector<ShownImage> SplitIntoParts(json::array& messages, bool all);

}  // namespace sluice
