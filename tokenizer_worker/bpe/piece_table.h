#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer_worker/bpe/added_tokens.h"

namespace sluice {

// The bytes that each token stands for: the vocabulary, put through the "decoder" of
// tokenizer.json.
class PieceTable {
 public:
  // What is dropped at the start of a text, to undo the space that encoding put there.
  enum class LeadingSpace { kKept, kOneDropped, kFirstTokensDropped };

  PieceTable(const json::object& file, std::span<const AddedToken> added);

  // Empty for an id that the tokenizer does not know: embeddings are often padded.
  std::string_view piece(TokenId id) const { return Knows(id) ? pieces_[id] : std::string_view(); }
  bool is_special(TokenId id) const { return Knows(id) && special_[id]; }
  LeadingSpace leading_space() const { return leading_space_; }
  bool byte_fallback() const { return byte_fallback_; }

 private:
  bool Knows(TokenId id) const { return static_cast<size_t>(id) < pieces_.size(); }
  void ReadDecoder(const json::object& file);
  std::string Decode(std::string_view token) const;

  bool byte_level_ = false;
  bool byte_fallback_ = false;
  std::vector<std::pair<std::string, std::string>> replacements_;
  LeadingSpace leading_space_ = LeadingSpace::kKept;
  std::vector<std::string> pieces_;
  std::vector<bool> special_;
};

}  // namespace sluice
