#include "tokenizer_worker/bpe/detokenizer.h"

#include <utility>

#include "common/utf8.h"

namespace sluice {

Detokenizer::Detokenizer(const PieceTable& pieces, Options options)
    : pieces_(&pieces), keep_special_(options.keep_special), at_start_(!options.continues_text) {}

void Detokenizer::Append(TokenId id, std::string& text) {
  const std::string_view piece = pieces_->piece(id);
  if (piece.empty() || (pieces_->is_special(id) && !keep_special_)) return;
  waiting_ += piece;
  if (std::exchange(at_start_, false)) {
    using enum PieceTable::LeadingSpace;
    if (pieces_->leading_space() == kOneDropped && piece[0] == ' ') waiting_.erase(0, 1);
    if (pieces_->leading_space() == kFirstTokensDropped) std::erase(waiting_, ' ');
  }
  Drain(/*finished=*/false, text);
}

void Detokenizer::Finish(std::string& text) { Drain(/*finished=*/true, text); }

void Detokenizer::Drain(bool finished, std::string& text) {
  std::string_view rest = waiting_;
  while (!rest.empty()) {
    const Utf8Char next = FirstChar(rest);
    if (next.kind == Utf8Char::Kind::kCutOff && !finished) break;
    if (next.kind == Utf8Char::Kind::kValid) {
      text += rest.substr(0, next.size);
    } else {
      // As in `tokenizers`: ByteFallback marks each byte, ByteLevel each broken character.
      const size_t count = pieces_->byte_fallback() ? next.size : 1;
      for (size_t i = 0; i < count; ++i) text += kReplacementCharacter;
    }
    rest.remove_prefix(next.size);
  }
  waiting_.erase(0, waiting_.size() - rest.size());
}

}  // namespace sluice
