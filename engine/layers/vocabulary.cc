#include "engine/layers/vocabulary.h"

#include <algorithm>

#include "engine/vision/splice.h"

namespace sluice {

Vocabulary::Vocabulary(ModelSource& source, RmsNorm final_norm, const VocabularyOptions& options)
    : size_(options.size), hidden_size_(source.hidden_size), logit_cap_(options.logit_cap) {
  WeightLoader& weights = source.weights;
  const bool has_embedding = StoredLinear::Exists(weights.checkpoint(), options.embedding);
  // A tied checkpoint stores either tensor. If it stores both they may differ, so both are used.
  const bool shared =
      options.tied && StoredLinear::Exists(weights.checkpoint(), options.head) != has_embedding;
  const std::string& head = shared && has_embedding ? options.embedding : options.head;
  const int block = std::max(
      StoredLinear::Find(weights.checkpoint(), head, size_, source.hidden_size).row_block(), 8);
  const auto part_of = [&](int rank) {
    return Shard{rank, source.shard.size}.Blocks(size_, block, "its vocabulary is");
  };
  for (int rank = 0; rank < source.shard.size; ++rank) parts_.push_back(part_of(rank).size);
  lists_.assign(parts_.size(), 2 * ShortlistOp::kSize);
  const Slice tokens = part_of(source.shard.rank);
  embedding_rows_ = {shared ? head : options.embedding, tokens};
  embedding_ = {.first_token = tokens.first, .scale = options.embedding_scale};
  const bool is_head = shared && source.stage.is_last();
  if (is_head || source.stage.is_first())
    embedding_.table = weights.PlainMatrix(embedding_rows_, hidden_size_, /*sparse=*/!is_head);
  if (!source.stage.is_last()) return;
  head_rows_ = {head, tokens};
  head_ = shared ? Linear({embedding_.table}, {.norm = final_norm})
                 : Linear::Input(source, {head_rows_}, final_norm);
}

Vocabulary Vocabulary::ForDrafts(ModelSource& source, RmsNorm final_norm) const {
  constexpr size_t kLeastBytesToNarrow = size_t{32} << 20;
  Vocabulary vocabulary = *this;
  if (Weight& table = vocabulary.embedding_.table; table.data == nullptr)
    table = source.weights.PlainMatrix(embedding_rows_, hidden_size_, /*sparse=*/true);
  Weight head = head_.matrices().front();
  if (source.offload == Offload::kNothing && WeightBytes(head) >= kLeastBytesToNarrow &&
      WeightLoader::CanNarrow(head))
    head = source.weights.NarrowMatrix(head_rows_, source.hidden_size);
  vocabulary.head_ = Linear({head}, {.norm = final_norm});
  return vocabulary;
}

Activations Vocabulary::Embed(const Pass& pass, const ModelInput& input) const {
  EmbedOp embed = embedding_;
  embed.tokens = input.tokens;
  embed.latest_tokens = input.latest_tokens;
  embed.output = pass.Kept(embed.table.cols, FloatType::kF32);
  pass.Emit(embed);
  pass.SumOverRanks(embed.output);
  SpliceImages(pass, 0, embed.output);
  return embed.output;
}

void Vocabulary::ComputeLogits(const Pass& pass, Activations rows, const ModelInput& input) const {
  const Activations& logits = input.logits;
  if (logits.rows == 0) return;
  if (const Activations wanted = pass.Temporary(logits.rows, rows.cols, FloatType::kF32);
      wanted.rows < rows.rows) {
    pass.Emit(GatherOp{rows, input.logit_rows, wanted});
    rows = wanted;
  }
  const Activations part{logits.data, logits.type, logits.rows, head_.rows()};
  Pass unrounded = pass;
  unrounded.fp8_rows = {};
  head_.Forward(unrounded, rows, part);
  if (logit_cap_ != 0) pass.Emit(SoftCapOp{part, logit_cap_});
}

void Vocabulary::GatherLogits(const Pass& pass, Activations logits, const SampleRow* rows) const {
  if (parts_.size() == 1) return;
  const Arena::Scope scope(pass.workspace);
  const auto take = [&](int cols) { return pass.Temporary(logits.rows, cols, FloatType::kF32); };
  const auto gather = [&](Activations part, const std::vector<int>& widths, Activations whole) {
    pass.Emit(GatherColumnsOp{pass.ranks, part, widths.data(), whole,
                              static_cast<float*>(take(whole.cols).data)});
  };
  const Activations own{logits.data, logits.type, logits.rows, head_.rows()};
  const Activations part = take(rows != nullptr ? lists_.front() : own.cols);
  if (rows == nullptr) {
    pass.Emit(CopyOp{own, part});
    return gather(part, parts_, logits);
  }
  pass.Emit(ShortlistOp{own, embedding_.first_token, rows, part});
  const Activations lists = take(part.cols * static_cast<int>(lists_.size()));
  gather(part, lists_, lists);
  if (embedding_.first_token == 0) pass.Emit(ScatterLogitsOp{lists, logits});
}

}  // namespace sluice
