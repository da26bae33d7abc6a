#include "common/utf8.h"

#include <algorithm>
#include <cstdint>

namespace sluice {

// utf8proc cannot tell a cut-off character from a wrong one, which streaming needs.
Utf8Char FirstMultibyteChar(std::string_view text) {
  using enum Utf8Char::Kind;
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0xC2 || lead > 0xF4) return {kInvalid, 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {kCutOff, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {kInvalid, i};
    code = code << 6 | (byte & 0x3F);
    low = 0x80;
    high = 0xBF;
  }
  return {kValid, size, code};
}

Utf8Char LastChar(std::string_view text) {
  size_t start = text.size() - 1;
  while ((text[start] & 0xC0) == 0x80) --start;
  return FirstChar(text.substr(start));
}

bool IsValidUtf8(std::string_view text) {
  while (!text.empty()) {
    const Utf8Char next = FirstChar(text);
    if (next.kind != Utf8Char::Kind::kValid) return false;
    text.remove_prefix(next.size);
  }
  return true;
}

std::string ToValidUtf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Utf8Char next = FirstChar(bytes);
    const bool valid = next.kind == Utf8Char::Kind::kValid;
    text += valid ? bytes.substr(0, next.size) : kReplacementCharacter;
    bytes.remove_prefix(next.size);
  }
  return text;
}

size_t CountCharacters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace sluice
