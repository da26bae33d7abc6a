#pragma once

#include <string>
#include <string_view>

namespace sluice::frontend {

// `bytes` with U+FFFD for each byte that is not part of a whole character, as JSON needs.
std::string ToValidUtf8(std::string_view bytes);

// How many characters start in `bytes`. Summed over the pieces of a text, it is the text's length.
size_t CountCharacters(std::string_view bytes);

}  // namespace sluice::frontend
