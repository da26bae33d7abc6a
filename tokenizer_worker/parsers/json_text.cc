#include "tokenizer_worker/parsers/json_text.h"

#include "common/error.h"

namespace sluice {

std::string EscapeJson(std::string_view text) {
  constexpr std::string_view kRaw = "\"\\\n\r\t";
  constexpr std::string_view kLetters = "\"\\nrt";
  std::string escaped;
  for (const char c : text) {
    if (const size_t at = kRaw.find(c); at != std::string_view::npos) {
      escaped += {'\\', kLetters[at]};
    } else if (static_cast<unsigned char>(c) < ' ') {
      escaped += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::optional<json::value> TryParseJson(std::string_view text) {
  try {
    return ParseJson(text, "the value");
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace sluice
