#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tokenizer_worker/bpe/marked_text.h"
#include "tokenizer_worker/model/json_fields.h"

namespace sluice {

// A token that is found in the text as a whole, before any splitting or merging.
struct AddedToken {
  TokenId id = 0;
  std::string content;
  bool special = false;      // It gives no text.
  bool normalized = false;   // Found after normalization, not before.
  bool single_word = false;  // Not found inside a word.
  bool lstrip = false;       // Takes in the white space before it.
  bool rstrip = false;       // Takes in the white space after it.
  // Our own key, for Kimi K3: attributes follow it, and each `="`, value and `"` is encoded alone.
  bool opens_tag = false;
  Mark reach = Mark::kSealed;  // The strictest mark on text in which it is found.
};

std::vector<AddedToken> ReadAddedTokens(const json::object& file);

// Finds added tokens in text: the leftmost first, and of those the longest.
class AddedTokenFinder {
 public:
  // A token, or the text between two tokens.
  struct Span {
    size_t begin;
    size_t end;
    std::optional<TokenId> id;
  };

  void Add(AddedToken token);
  std::vector<Span> Split(const MarkedText& input) const;

 private:
  struct Node {
    std::string bytes;  // That lead to each of the children.
    std::vector<uint32_t> children;
    std::optional<AddedToken> token;
  };

  const AddedToken* LongestAt(const MarkedText& input, size_t at) const;

  std::vector<Node> trie_ = std::vector<Node>(1);
};

}  // namespace sluice
