#include "tokenizer_worker/parsers/xml_tag.h"

#include <algorithm>

#include "tokenizer_worker/parsers/characters.h"

namespace sluice {
namespace {

constexpr std::string_view kParameter = "parameter";

// They differ only in a short stretch.
bool Resembles(std::string_view word, std::string_view wanted) {
  const auto head = std::ranges::mismatch(word, wanted).in1 - word.begin();
  const auto tail =
      std::mismatch(word.rbegin(), word.rend(), wanted.rbegin(), wanted.rend()).first -
      word.rbegin();
  return head + tail + 2 >= std::max(std::ssize(word), std::ssize(wanted));
}

}  // namespace

XmlTag::XmlTag(std::string_view text) : broken(!text.ends_with('>')) {
  std::string_view rest = text.substr(1, text.size() - (broken ? 1 : 2));
  const bool end = RemovePrefix(rest, "/") || RemovePrefix(rest, "\\");
  if (end) rest = Trimmed(rest);
  element = rest.substr(0, std::ranges::find_if_not(rest, IsNameCharacter) - rest.begin());
  rest.remove_prefix(element.size());
  if (end || (element == kParameter && rest == "/")) {
    // A closing tag with words after it is prose.
    if (Contains(Trimmed(rest), " ") || (broken && rest.starts_with(' '))) return;
    kind = text == "</parameter>" ? Kind::kParameterEnd : Kind::kOtherEnd;
  } else if (element == "tool_call" && rest.empty()) {
    kind = Kind::kCall;
  } else if (RemovePrefix(rest, " name=") || RemovePrefix(rest, "=") || RemovePrefix(rest, ":") ||
             RemovePrefix(rest, " ")) {
    name = rest;
    if (element == "function") kind = Kind::kFunction;
    if (element == "param" || Resembles(element, kParameter)) kind = Kind::kParameter;
  }
}

std::optional<std::string_view> XmlAttribute(std::string_view tag, std::string_view name) {
  const std::string start = std::string(" ").append(name).append("=\"");
  const size_t at = tag.find(start);
  if (at == std::string_view::npos) return std::nullopt;
  tag.remove_prefix(at + start.size());
  const size_t end = tag.find('"');
  return end != std::string_view::npos ? std::optional(tag.substr(0, end)) : std::nullopt;
}

bool XmlTag::EndsParameter() const {
  const std::string lower = Lowercase(element);
  return lower.starts_with("param") || Resembles(lower, kParameter);
}

bool XmlTag::EndsCall() const {
  const std::string lower = Lowercase(element);
  return lower.starts_with("func") || lower.starts_with("tool_") || lower == "invoke" ||
         lower == "tool" || Resembles(lower, "function") || Resembles(lower, "tool_call");
}

}  // namespace sluice
