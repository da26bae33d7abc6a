#include "tokenizer_worker/bpe/spelling.h"

#include <array>
#include <charconv>

#include "common/utf8.h"

namespace sluice {
namespace {

// A printable byte stands for itself. The 68 others take the codes from U+0100 on, in order.
constexpr auto kByteOfCode = [] {
  std::array<int, 256 + 68> byte_of_code{};
  byte_of_code.fill(-1);
  int spare_code = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    byte_of_code[printable ? byte : spare_code++] = byte;
  }
  return byte_of_code;
}();

constexpr auto kCodeOfByte = [] {
  std::array<int, 256> code_of_byte{};
  for (int code = 0; code < std::ssize(kByteOfCode); ++code) {
    if (kByteOfCode[code] >= 0) code_of_byte[kByteOfCode[code]] = code;
  }
  return code_of_byte;
}();

}  // namespace

bool ByteLevelBytes(std::string_view token, std::string& bytes) {
  bytes.clear();
  while (!token.empty()) {
    const Utf8Char next = FirstChar(token);
    if (next.code >= kByteOfCode.size() || kByteOfCode[next.code] < 0) return false;
    bytes += static_cast<char>(kByteOfCode[next.code]);
    token.remove_prefix(next.size);
  }
  return true;
}

std::string ByteLevelSpelling(std::string_view bytes) {
  std::string token;
  for (const unsigned char byte : bytes) {
    const int code = kCodeOfByte[byte];
    if (code >= 0x80) token += static_cast<char>(0xC0 | code >> 6);
    token += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
  }
  return token;
}

std::optional<uint8_t> FallbackByte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return byte;
}

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace sluice
