#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sluice {

constexpr std::string_view kReplacementCharacter = "\uFFFD";

struct Utf8Char {
  enum class Kind { kValid, kInvalid, kCutOff };

  Kind kind;
  size_t size;    // Unless valid: the bytes that begin a character, or the one that begins none.
  char32_t code;  // If valid.
};

Utf8Char FirstMultibyteChar(std::string_view text);

// `text` is not empty.
inline Utf8Char FirstChar(std::string_view text) {
  if ((text[0] & 0x80) != 0) return FirstMultibyteChar(text);
  return {Utf8Char::Kind::kValid, 1, static_cast<char32_t>(text[0])};
}

// `text` is valid and not empty.
Utf8Char LastChar(std::string_view text);

bool IsValidUtf8(std::string_view text);
// With U+FFFD for each broken character.
std::string ToValidUtf8(std::string_view bytes);

// How many characters start in `bytes`. Summed over the pieces of a text, it is the text's length.
size_t CountCharacters(std::string_view bytes);

}  // namespace sluice
