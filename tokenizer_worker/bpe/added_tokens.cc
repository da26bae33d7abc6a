#include "tokenizer_worker/bpe/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "common/utf8.h"

namespace sluice {
namespace {

bool IsSpace(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Letters, marks, digits, connectors such as "_", and the two joiners.
bool IsWordChar(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D;
}

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordChar(LastChar(text.substr(0, begin)).code)) ||
         (end < text.size() && IsWordChar(FirstChar(text.substr(end)).code));
}

size_t SkipSpacesBack(std::string_view text, size_t at, size_t limit) {
  while (at > limit) {
    const Utf8Char previous = LastChar(text.substr(0, at));
    if (!IsSpace(previous.code)) break;
    at -= previous.size;
  }
  return at;
}

size_t SkipSpaces(std::string_view text, size_t at) {
  while (at < text.size()) {
    const Utf8Char next = FirstChar(text.substr(at));
    if (!IsSpace(next.code)) break;
    at += next.size;
  }
  return at;
}

// Adds the part of `text` from `begin` on, cut around the values of its attributes.
void AppendTag(std::string_view text, size_t begin, std::vector<AddedTokenFinder::Span>& spans) {
  const auto cut = [&](size_t at) {
    if (begin < at) spans.push_back({std::exchange(begin, at), at});
  };
  while (true) {
    const size_t opening = text.find("=\"", begin);
    const size_t closing =
        opening == std::string_view::npos ? std::string_view::npos : text.find('"', opening + 2);
    if (closing == std::string_view::npos) return cut(text.size());
    for (const size_t at : {opening, opening + 2, closing, closing + 1}) cut(at);
  }
}

}  // namespace

std::vector<AddedToken> ReadAddedTokens(const json::object& file) {
  std::vector<AddedToken> tokens;
  const json::value* list = FindField(file, "added_tokens");
  if (list == nullptr) return tokens;
  for (const json::value& item : AsArray(*list, "added_tokens")) {
    const json::object& token = AsObject(item, "added_tokens");
    const bool special = BoolField(token, "special", false);
    tokens.push_back({.id = AsTokenId(Field(token, "id"), "id"),
                      .content = std::string(StringField(token, "content")),
                      .special = special,
                      .normalized = BoolField(token, "normalized", !special),
                      .single_word = BoolField(token, "single_word", false),
                      .lstrip = BoolField(token, "lstrip", false),
                      .rstrip = BoolField(token, "rstrip", false),
                      .opens_tag = BoolField(token, "opens_tag", false)});
  }
  return tokens;
}

void AddedTokenFinder::Add(AddedToken token) {
  size_t node = 0;
  for (const char byte : token.content) {
    size_t edge = trie_[node].bytes.find(byte);
    if (edge == std::string::npos) {
      edge = trie_[node].bytes.size();
      trie_[node].bytes += byte;
      trie_[node].children.push_back(trie_.size());
      trie_.emplace_back();
    }
    node = trie_[node].children[edge];
  }
  trie_[node].token = std::move(token);
}

const AddedToken* AddedTokenFinder::LongestAt(const MarkedText& input, size_t at) const {
  const AddedToken* longest = nullptr;
  const Node* node = trie_.data();
  for (const char byte : input.text().substr(at)) {
    const auto edge = std::ranges::find(node->bytes, byte);
    if (edge == node->bytes.end()) break;
    node = &trie_[node->children[edge - node->bytes.begin()]];
    const std::optional<AddedToken>& token = node->token;
    if (token && input.StrictestMark(at, at + token->content.size()) <= token->reach)
      longest = &*token;
  }
  return longest;
}

std::vector<AddedTokenFinder::Span> AddedTokenFinder::Split(const MarkedText& input) const {
  const std::string_view text = input.text();
  std::vector<Span> spans;
  size_t done = 0;
  bool in_tag = false;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = LongestAt(input, at);
    if (token == nullptr) {
      ++at;
      continue;
    }
    size_t begin = at;
    at += token->content.size();
    if (token->single_word && TouchesWord(text, begin, at)) continue;
    if (token->lstrip) begin = SkipSpacesBack(text, begin, done);
    if (std::exchange(in_tag, token->opens_tag)) {
      AppendTag(text.substr(0, begin), done, spans);
    } else if (done < begin) {
      spans.push_back({done, begin});
    }
    done = token->rstrip ? SkipSpaces(text, std::max(at, done)) : at;
    spans.push_back({begin, done, token->id});
  }
  if (done < text.size()) spans.push_back({done, text.size()});
  return spans;
}

}  // namespace sluice
