#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sluice::jinja {

struct Token {
  enum Kind { kData, kName, kString, kInteger, kFloat, kSymbol, kEnd };

  Kind kind;
  // Data has its white space trimmed, a string its escapes resolved, and a number no underscores.
  // The symbols include the four delimiters, without their white space controls.
  std::string text;
  int line;
};

// Splits a template into tokens, of which the last is kEnd. As in Jinja, every line break reads as
// "\n" and one at the very end is dropped. Keeps `line` current, for the message of an Error.
std::vector<Token> Tokenize(std::string_view source, int& line);

}  // namespace sluice::jinja
