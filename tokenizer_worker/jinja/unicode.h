#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tokenizer_worker/jinja/text.h"

// Python's view of text as code points. Everything here expects valid UTF-8.
namespace sluice::jinja {

std::string Encode(char32_t c);

// These return the character after or before `offset`, and move `offset` over it.
char32_t NextChar(std::string_view bytes, size_t& offset);
char32_t PreviousChar(std::string_view bytes, size_t& offset);

size_t CountChars(const Text& text);
// Where character `index` starts. As in a slice, a negative one counts from the end, and one out of
// range gives the nearer end.
size_t OffsetOfChar(const Text& text, int64_t index);

bool IsSpace(char32_t c);
bool IsLineBreak(char32_t c);
bool IsPrintable(char32_t c);
bool IsLetter(char32_t c);
bool IsUpper(char32_t c);
bool IsLower(char32_t c);
bool IsCased(char32_t c);
bool IsDecimal(char32_t c);
// A number that is no decimal digit, such as ² or ½.
bool IsOtherNumber(char32_t c);

// The offset of the first character from `offset` on that is no space.
size_t SkipSpaces(std::string_view bytes, size_t offset);
std::string_view WithoutTrailingSpaces(std::string_view bytes);

enum class Case { kLower, kUpper, kCapitalized, kTitle };
Text ChangeCase(const Text& text, Case to);

}  // namespace sluice::jinja
