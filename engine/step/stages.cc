#include "engine/step/stages.h"

#include <glog/logging.h>

#include <algorithm>

#include "engine/vision/tower.h"
#include "proto/cache_groups.h"

namespace sluice {
namespace {

Activations EncoderCacheOf(const Tower* tower, int rows, FloatType native, Arena& arena) {
  if (tower == nullptr || !tower->on_host())
    return TakeRows(arena, rows, tower != nullptr ? tower->cols() : 0, native);
  return {tower->on_host()->encoder_cache.get(), native, rows, tower->cols()};
}

size_t SampledTokens(const Model& model) {
  return model.stage().is_last() ? model.vocabulary().size() : 0;
}

}  // namespace

Stages::Stages(Arena arena, const proto::ModelLimits& limits, const Model& model, FloatType native,
               Collectives* ranks, Collectives* pipeline)
    : model_(model),
      native_(native),
      ranks_(ranks),
      pipeline_(pipeline),
      num_slots_(limits.max_sequences()),
      max_round_tokens_(limits.speculation().max_round_tokens()),
      arena_(arena),
      arrays_(arena_, limits),
      logits_{.data = arena_.Take<float>(limits.max_logit_rows() * SampledTokens(model)),
              .cols = static_cast<int>(limits.vocab_size())},
      counts_(arena_.Take<TokenCount>(num_slots_ * SampledTokens(model))),
      latest_tokens_(arena_.Take<int32_t>(num_slots_)),
      encoder_cache_(EncoderCacheOf(model.encoder(), static_cast<int>(limits.vision().cache_rows()),
                                    native, arena_)) {}

size_t Stages::WorkspaceBytes(const proto::ModelLimits& limits, const Model& model,
                              const Backend& backend, int tokens, int tile_tokens) {
  Stages stages(Arena(), limits, model, backend.activation_type(), nullptr, nullptr);
  tokens = std::min(tokens, static_cast<int>(limits.max_step_tokens()));
  const int spans = std::min(static_cast<int>(limits.max_sequences()), tokens);
  const int rows = std::min(static_cast<int>(limits.max_logit_rows()), tokens);
  // No real batch has every count at its largest, but scratch never falls when one grows.
  StepCounts counts{
      .batch = {
          .num_tokens = tokens, .num_spans = spans, .num_decodes = spans, .max_length = tokens}};
  for (const proto::CacheGroup& group : limits.cache_groups())
    counts.num_segments.push_back(HoldsStates(group) ? static_cast<int>(limits.max_segments()) : 0);

  size_t bytes = 0;
  const auto measure = [&](const Program& program) {
    for (const OpCall& call : program)
      bytes = std::max(bytes,
                       (call.scratch - Arena().Take(0)) + PartBytes(backend.ScratchBytes(call.op)));
  };
  proto::TileUse tile;
  tile.set_rows(1);
  tile.set_cols(tile_tokens);
  StepImages images;
  if (tile_tokens > 0) images.pieces.push_back({.tile = &tile, .length = tokens});
  if (tile_tokens > 0 && model.encoder() != nullptr) {
    Program encoder = stages.Encoder(counts, images, 0, /*encodes=*/true);
    for (OpCall& call : encoder)
      call.scratch += model.tower()->on_host() ? BorrowedBytes(call.op) : 0;
    measure(encoder);
  }
  for (const int rounded : {0, tokens}) {
    counts.fp8_rows.count = rounded;
    measure(stages.Target(counts, rows, {}, images));
  }
  counts.num_logit_rows = rows;
  const auto measure_sampling = [&](bool drafts) {
    for (const bool shortlists : {false, true}) {
      counts.shortlists_suffice = shortlists;
      if (model.stage().is_last()) measure(stages.Sampler(counts, /*leads=*/true));
      if (drafts) measure(stages.Drafts(counts, {}, /*leads=*/true));
    }
  };
  measure_sampling(/*drafts=*/false);
  if (const int length = std::min(static_cast<int>(stages.max_round_tokens_), tokens); length > 0) {
    counts.batch = {.num_tokens = length,
                    .num_spans = std::min(spans, length),
                    .max_length = kMaxRoundLength,
                    .mode = Batch::Mode::kTentative};
    counts.fp8_rows = {};
    counts.draft_spans = counts.batch.num_spans;
    counts.draft_passes = 1;
    counts.num_logit_rows = length;
    measure(stages.Target(counts, length, {}));
    measure_sampling(model.drafter() != nullptr);
  }
  return std::max(bytes, stages.arena_.peak());
}

std::vector<Batch> Stages::BatchesOf(const StepCounts& counts) const {
  std::vector<Batch> batches(arrays_.groups.size(), counts.batch);
  for (size_t i = 0; i < batches.size(); ++i) {
    batches[i].num_segments = counts.num_segments[i];
    batches[i].spans = arrays_.groups[i].spans;
    batches[i].span_of_row = arrays_.span_of_row;
    batches[i].blocks = arrays_.blocks;
    batches[i].segments = arrays_.groups[i].segments;
  }
  return batches;
}

void Stages::Sample(const Pass& pass, const StepCounts& counts, int num_rows, const SampleRow* rows,
                    bool leads) const {
  model_.vocabulary().GatherLogits(pass, Logits(num_rows),
                                   counts.shortlists_suffice ? rows : nullptr);
  if (!leads) return;
  pass.Emit(SampleOp{Logits(num_rows), rows, arrays_.biases, counts_, latest_tokens_,
                     arrays_.results, arrays_.masks, arrays_.tokens});
}

Program Stages::Drafts(const StepCounts& counts, const Caches& caches, bool leads) {
  const int spans = counts.draft_spans;
  Batch batch{.num_tokens = spans,
              .num_spans = spans,
              .num_decodes = spans,
              .max_length = 1,
              .spans = arrays_.draft_spans,
              .span_of_row = arrays_.own_numbers,
              .blocks = arrays_.blocks,
              .mode = Batch::Mode::kTentative};
  Program program;
  const Arena::Scope scope(arena_);
  const Pass pass{program, arena_, native_, caches, {&batch, 1}, {}, ranks_};
  const Activations rows = model_.drafter()->Recall(pass);
  for (int i = 0; i < counts.draft_passes; ++i) {
    const Arena::Scope one_pass(arena_);
    batch.spans = arrays_.draft_spans + i * spans;
    const ModelInput input{arrays_.draft_tokens + i * spans,
                           i == 0 ? latest_tokens_ : arrays_.tokens, nullptr, Logits(spans)};
    model_.drafter()->Draft(pass, input, rows, /*more=*/i + 1 < counts.draft_passes);
    Sample(pass, counts, spans, arrays_.draft_rows + i * spans, leads);
    if (ranks_ != nullptr)
      pass.Emit(BroadcastOp{ranks_, arrays_.tokens, max_round_tokens_ * sizeof(int32_t)});
  }
  return program;
}

Program Stages::ShareDrafts() const {
  return {{BroadcastOp{pipeline_, arrays_.tokens, max_round_tokens_ * sizeof(int32_t),
                       model_.stage().count - 1}}};
}

Stages::ImageMemory Stages::TakeImageMemory(Arena& arena, const StepCounts& counts,
                                            const StepImages& images) const {
  int rows = 0;
  for (const TilePiece& piece : images.pieces) rows += piece.length;
  return {.positions = arena.Take<RopePosition>(counts.batch.num_tokens),
          .rows = TakeRows(arena, rows, encoder_cache_.cols, native_),
          .rgb = arena.Take<uint8_t>(0)};
}

Stages::ImageMemory Stages::MemoryOf(const StepCounts& counts, const StepImages& images) const {
  Arena arena = arena_;
  return TakeImageMemory(arena, counts, images);
}

Program Stages::Encoder(const StepCounts& counts, const StepImages& images, size_t piece,
                        bool encodes) {
  Program program;
  const Arena::Scope scope(arena_);
  const ImageMemory memory = TakeImageMemory(arena_, counts, images);
  const Caches none;
  const Pass pass{program, arena_, native_, none};
  const proto::TileUse& tile = *images.pieces[piece].tile;
  const auto cache_row = static_cast<int>(tile.cache_row());
  if (encodes) {
    const Tower& tower = *model_.tower();
    const size_t side = tower.vision().token_side();
    arena_.Take(3 * side * side * tile.rows() * tile.cols());
    tower.Encode(pass, memory.rgb, static_cast<int>(tile.rows()), static_cast<int>(tile.cols()),
                 encoder_cache_, cache_row);
  }
  SpliceOp bring{.from = encoder_cache_,
                 .from_row = cache_row + images.pieces[piece].first_token,
                 .to = memory.rows,
                 .rows = images.pieces[piece].length,
                 .cols = encoder_cache_.cols};
  for (size_t i = 0; i < piece; ++i) bring.to_row += images.pieces[i].length;
  pass.Emit(bring);
  return program;
}

Program Stages::Forward(const StepCounts& counts, int num_logit_rows, const Caches& caches,
                        Arena* kept, const StepImages& images) {
  std::vector<Batch> batches = BatchesOf(counts);
  Program program;
  const Arena::Scope scope(arena_);
  std::vector<ImageRows> image_rows;
  if (!images.pieces.empty()) {
    const ImageMemory memory = TakeImageMemory(arena_, counts, images);
    for (int next = 0; const TilePiece& piece : images.pieces) {
      image_rows.push_back({piece.first_row, memory.rows, {next, piece.length}});
      next += piece.length;
    }
    MRope mrope = model_.tower()->mrope();
    mrope.positions = images.positions.empty() ? nullptr : memory.positions;
    for (Batch& batch : batches) batch.mrope = mrope;
  }
  const Pass pass{program,        arena_,
                  native_,        caches,
                  batches,        counts.fp8_rows,
                  ranks_,         kept,
                  image_rows,     arrays_.tokens,
                  latest_tokens_, model_.stage(),
                  pipeline_,      model_.bf16_sums()};
  const ModelInput input{arrays_.tokens, latest_tokens_, arrays_.logit_rows,
                         Logits(num_logit_rows)};
  const Vocabulary& vocabulary = model_.vocabulary();
  const Activations rows = model_.Forward(
      pass, pass.stage.is_first() ? vocabulary.Embed(pass, input)
                                  : pass.Kept(vocabulary.hidden_size(), FloatType::kF32));
  if (!pass.stage.is_last()) {
    CHECK(std::holds_alternative<SendOp>(program.back().op)) << "the family hands nothing on";
    return program;
  }
  if (const Drafter* drafter = model_.drafter()) {
    const Arena::Scope following(arena_);
    drafter->Follow(pass, input, rows);
  }
  vocabulary.ComputeLogits(pass, model_.ForHead(pass, rows), input);
  return program;
}

Program Stages::Target(const StepCounts& counts, int num_logit_rows, const Caches& caches,
                       const StepImages& images) {
  if (counts.batch.mode == Batch::Mode::kWhole)
    return Forward(counts, num_logit_rows, caches, nullptr, images);
  const auto [bytes, is_new] = kept_bytes_.try_emplace(counts.batch.num_tokens);
  if (Arena measure; is_new) {
    Forward(counts, num_logit_rows, caches, &measure);
    bytes->second = measure.peak();
  }
  const Arena::Scope scope(arena_);
  Arena kept(arena_.Take(bytes->second));
  return Forward(counts, num_logit_rows, caches, &kept);
}

Program Stages::Sampler(const StepCounts& counts, bool leads) {
  const Arena::Scope scope(arena_);
  if (counts.batch.mode != Batch::Mode::kWhole)
    arena_.Take(kept_bytes_.at(counts.batch.num_tokens));
  Program program;
  const Caches none;
  Sample({program, arena_, native_, none, {}, {}, ranks_}, counts, counts.num_logit_rows,
         arrays_.sample_rows, leads);
  if (ranks_ != nullptr && pipeline_ == nullptr)
    program.push_back({BroadcastOp{ranks_, latest_tokens_, num_slots_ * sizeof(int32_t)}});
  return program;
}

// The round's own ops with state, on the inputs that it has kept.
Program Stages::Replay(const StepCounts& round, const StepCounts& kept, const Caches& caches) {
  const std::vector<Batch> batches = BatchesOf(kept);
  Program program = Target(round, round.num_logit_rows, caches);
  const auto is_replayed = [&](auto& op) {
    constexpr bool kHasState = requires {
      op.batch;
      op.states;
    };
    if constexpr (kHasState) op.batch = *std::ranges::find(batches, op.batch.spans, &Batch::spans);
    return kHasState;
  };
  Program replay;
  for (OpCall& call : program) {
    if (std::visit(is_replayed, call.op)) replay.push_back(call);
  }
  return replay;
}

Program Stages::Count(const StepCounts& kept) const {
  return {{CountOp{arrays_.counted, kept.num_counted, counts_}}};
}

}  // namespace sluice
