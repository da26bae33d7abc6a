#pragma once

#include <string>

#include "tokenizer_worker/bpe/piece_table.h"

namespace sluice {

// Turns tokens into text one at a time. What it appends is always valid UTF-8: the bytes of an
// unfinished character wait, and bytes that can never be one become U+FFFD.
class Detokenizer {
 public:
  struct Options {
    bool continues_text = false;  // If so, a space that the first token starts with is kept.
    bool keep_special = false;
  };

  Detokenizer(const PieceTable& pieces, Options options);

  void Append(TokenId id, std::string& text);
  // No token follows, so what waits is broken.
  void Finish(std::string& text);

 private:
  void Drain(bool finished, std::string& text);

  const PieceTable* pieces_;
  bool keep_special_;
  bool at_start_;
  std::string waiting_;
};

}  // namespace sluice
