#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// How vocabularies write bytes as printable text.
namespace sluice {

// SentencePiece's stand-in for a space.
constexpr std::string_view kMetaspace = "\u2581";

// Sets `bytes` to those of a token in GPT-2's alphabet, which has a character for each byte ("Ġ" is
// a space). Returns false if the token has a character from outside the alphabet.
bool ByteLevelBytes(std::string_view token, std::string& bytes);

std::string ByteLevelSpelling(std::string_view bytes);

// The byte that a token such as "<0x0A>" stands for.
std::optional<uint8_t> FallbackByte(std::string_view token);

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to);

}  // namespace sluice
