#include "tokenizer_worker/bpe/piece_table.h"

#include "tokenizer_worker/bpe/component.h"
#include "tokenizer_worker/bpe/spelling.h"

namespace sluice {

PieceTable::PieceTable(const json::object& file, std::span<const AddedToken> added) {
  ReadDecoder(file);
  const auto set = [&](size_t id, std::string piece) {
    if (id >= pieces_.size()) pieces_.resize(id + 1);
    pieces_[id] = std::move(piece);
  };
  const json::object& vocab =
      AsObject(Field(AsObject(Field(file, "model"), "model"), "vocab"), "vocab");
  pieces_.resize(vocab.size());
  for (const auto& [token, id] : vocab) set(AsTokenId(id, token), Decode(token));
  // Added tokens are plain text, not in GPT-2's alphabet.
  for (const AddedToken& token : added) {
    set(token.id, byte_level_ ? token.content : Decode(token.content));
  }
  special_.resize(pieces_.size());
  for (const AddedToken& token : added) special_[token.id] = token.special;
}

void PieceTable::ReadDecoder(const json::object& file) {
  const std::vector<const json::object*> steps = ComponentSteps(file, "decoder", "decoders");
  if (steps.empty()) throw Error("\"decoder\" is missing, so tokens cannot be turned into text");
  bool fused = false;
  for (const json::object* step : steps) {
    const std::string_view type = StringField(*step, "type");
    if (type == "ByteLevel" && replacements_.empty()) {
      byte_level_ = fused = true;
    } else if (type == "ByteFallback") {
      byte_fallback_ = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Replace" && !fused) {
      replacements_.emplace_back(ReplacedString(*step), StringField(*step, "content"));
    } else if (type == "Metaspace" && !fused) {
      const std::string_view space = StringField(*step, "replacement");
      if (space.empty()) throw Error("\"replacement\" must be one character");
      replacements_.emplace_back(space, " ");
      if (ReadPrependScheme(*step) != PrependScheme::kNever) {
        leading_space_ = LeadingSpace::kFirstTokensDropped;
      }
    } else if (type == "Strip" && fused && StringField(*step, "content") == " " &&
               NumberField(*step, "start") <= 1 && NumberField(*step, "stop") == 0) {
      if (NumberField(*step, "start") == 1) leading_space_ = LeadingSpace::kOneDropped;
    } else {
      throw Error("the decoder \"{}\" is not supported in this form", type);
    }
  }
}

std::string PieceTable::Decode(std::string_view token) const {
  if (const std::optional<uint8_t> byte = FallbackByte(token); byte && byte_fallback_) {
    return {static_cast<char>(*byte)};
  }
  std::string piece;
  if (byte_level_ && ByteLevelBytes(token, piece)) return piece;
  piece = token;
  for (const auto& [from, to] : replacements_) piece = ReplaceAll(piece, from, to);
  return piece;
}

}  // namespace sluice
