#include "frontend/anthropic/tool_input.h"

#include <optional>
#include <string>

#include "common/error.h"

namespace sluice::frontend::anthropic {
namespace {

struct Scan {
  std::string closers;   // Of the arrays and objects that are open at the end, outermost first.
  size_t last_item = 0;  // Where the last member or element starts, with the comma before it.
};

Scan ScanBrackets(std::string_view text) {
  Scan scan;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      scan.closers += c == '{' ? '}' : ']';
      scan.last_item = i + 1;
    } else if (c == ',') {
      scan.last_item = i;
    } else if ((c == '}' || c == ']') && !scan.closers.empty()) {
      scan.closers.pop_back();
    }
  }
  return scan;
}

std::optional<json::object> CloseAndParse(std::string_view start) {
  const std::string closers = ScanBrackets(start).closers;
  try {
    json::value value = ParseJson(std::string(start).append(closers.rbegin(), closers.rend()), "");
    if (value.is_object()) return std::move(value.get_object());
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

json::object ToolInput(std::string_view arguments) {
  if (std::optional<json::object> input = CloseAndParse(arguments)) return std::move(*input);
  return CloseAndParse(arguments.substr(0, ScanBrackets(arguments).last_item))
      .value_or(json::object());
}

}  // namespace sluice::frontend::anthropic
