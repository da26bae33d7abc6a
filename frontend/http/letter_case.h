#pragma once

#include <string>
#include <string_view>

namespace sluice::frontend::http {

// HTTP ignores the case of ASCII letters in the names of headers, schemes and hosts.
inline std::string ToLower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

}  // namespace sluice::frontend::http
