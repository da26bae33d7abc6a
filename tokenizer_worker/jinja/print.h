#pragma once

#include <optional>
#include <string>

#include "tokenizer_worker/jinja/value.h"

// Values as text, the way Python writes them. An escape has the origin of the character it spells.
namespace sluice::jinja {

Text Str(const Value& value);
Text Repr(const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};
Text ToJson(const Value& value, const JsonStyle& style);

// markupsafe.escape: the text of `value`, escaped for HTML unless it is marked safe.
Text EscapeHtml(const Value& value);

}  // namespace sluice::jinja
