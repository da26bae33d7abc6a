#include "tokenizer_worker/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "common/error.h"
#include "tokenizer_worker/jinja/budget.h"

namespace sluice::jinja {
namespace {

bool IsContinuation(char byte) { return (byte & 0xC0) == 0x80; }

bool InCategories(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(c);
  return category >= first && category <= last;
}

bool IsCaseIgnorable(char32_t c) {
  const utf8proc_category_t category = utf8proc_category(c);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:·‘’").find(c) != std::u32string_view::npos;
}

// Whether the letter in bytes [begin, end) is the last of a word and not its first.
bool EndsWord(std::string_view bytes, size_t begin, size_t end) {
  char32_t before = '.';
  char32_t after = '.';
  while (begin > 0 && IsCaseIgnorable(before)) before = PreviousChar(bytes, begin);
  while (end < bytes.size() && IsCaseIgnorable(after)) after = NextChar(bytes, end);
  return IsCased(before) && !IsCased(after);
}

std::string LowerAt(std::string_view bytes, size_t begin) {
  size_t end = begin;
  const char32_t c = NextChar(bytes, end);
  if (c == U'İ') return "i\u0307";
  if (c == U'Σ' && EndsWord(bytes, begin, end)) return "ς";
  return Encode(utf8proc_tolower(c));
}

// utf8proc maps one letter to one. The letters that Python expands (ß, the ligatures) are those
// that also fold to several, so their capitals are those of the folded letters.
std::string Capital(char32_t c, bool title) {
  std::array<utf8proc_int32_t, 4> folded{};
  int boundary = 0;
  const auto count =
      utf8proc_decompose_char(c, folded.data(), folded.size(), UTF8PROC_CASEFOLD, &boundary);
  if (count <= 1 || IsUpper(c)) return Encode(title ? utf8proc_totitle(c) : utf8proc_toupper(c));
  if (title && folded[count - 1] == U'ι') {
    throw Error("the title case of {} is not supported", Encode(c));
  }
  std::string capital;
  for (int i = 0; i < count; ++i) {
    const bool stays = title && i > 0 && IsCased(folded[0]);
    capital += Encode(stays ? folded[i] : utf8proc_toupper(folded[i]));
  }
  return capital;
}

}  // namespace

std::string Encode(char32_t c) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(c, bytes.data())};
}

char32_t NextChar(std::string_view bytes, size_t& offset) {
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()) + offset;
  utf8proc_int32_t c = *data;
  offset += c < 0x80 ? 1 : utf8proc_iterate(data, bytes.size() - offset, &c);
  return c;
}

char32_t PreviousChar(std::string_view bytes, size_t& offset) {
  while (IsContinuation(bytes[--offset])) {
  }
  size_t start = offset;
  return NextChar(bytes, start);
}

size_t CountChars(const Text& text) {
  if (text.known_ascii()) return text.size();
  SpendOnBytes(text.size());
  return text.size() - std::ranges::count_if(text.view(), IsContinuation);
}

size_t OffsetOfChar(const Text& text, int64_t index) {
  const int64_t size = text.size();
  if (text.known_ascii()) return std::clamp<int64_t>(index < 0 ? size + index : index, 0, size);
  SpendSteps(std::min(std::abs(index), size) / 4);
  const std::string_view bytes = text.view();
  size_t offset = index < 0 ? size : 0;
  for (; index > 0 && offset < bytes.size(); --index) NextChar(bytes, offset);
  for (; index < 0 && offset > 0; ++index) PreviousChar(bytes, offset);
  return offset;
}

bool IsSpace(char32_t c) {
  if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
  return c == 0x85 || InCategories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool IsLineBreak(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
         c == 0x2029;
}

bool IsPrintable(char32_t c) {
  return c == ' ' || InCategories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool IsLetter(char32_t c) { return InCategories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool IsUpper(char32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_LU; }
bool IsLower(char32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_LL; }
bool IsCased(char32_t c) { return InCategories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }
bool IsDecimal(char32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_ND; }
bool IsOtherNumber(char32_t c) {
  return InCategories(c, UTF8PROC_CATEGORY_NL, UTF8PROC_CATEGORY_NO);
}

size_t SkipSpaces(std::string_view bytes, size_t offset) {
  for (size_t next = offset; next < bytes.size() && IsSpace(NextChar(bytes, next));) offset = next;
  return offset;
}

std::string_view WithoutTrailingSpaces(std::string_view bytes) {
  size_t end = bytes.size();
  for (size_t next = end; next > 0 && IsSpace(PreviousChar(bytes, next));) end = next;
  return bytes.substr(0, end);
}

Text ChangeCase(const Text& text, Case to) {
  const std::string_view bytes = text.view();
  Text result;
  bool after_cased = false;
  for (size_t end = 0; end < bytes.size();) {
    const size_t begin = end;
    const char32_t c = NextChar(bytes, end);
    const bool capital = to == Case::kUpper || (to == Case::kCapitalized && begin == 0) ||
                         (to == Case::kTitle && !after_cased);
    result.Append(capital ? Capital(c, to != Case::kUpper) : LowerAt(bytes, begin),
                  text.OriginAt(begin));
    after_cased = IsCased(c);
  }
  return result;
}

}  // namespace sluice::jinja
