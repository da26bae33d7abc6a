#include "engine/step/step_input.h"

#include <glog/logging.h>

#include <algorithm>
#include <span>

#include "proto/cache_groups.h"

namespace sluice {
namespace {

int DraftsOf(const proto::Span& span) {
  return span.draft_ids_size() + static_cast<int>(span.model_drafts());
}
int LengthOf(const proto::Span& span) {
  return std::max(span.token_ids_size(), 1) + DraftsOf(span);
}

int32_t OnDevice(int32_t block) { return block - kSpareBlock; }

// Rows lie in this order, so that the decodes come first and the rounded rows together.
enum class SpanKind : uint8_t { kExactToken, kRoundedToken, kRoundedChunk, kExactChunk };

SpanKind KindOf(const proto::Span& span, bool rounds_prompts) {
  const bool rounded = rounds_prompts && span.prefill_tokens() > kLongestExactPrefill;
  if (LengthOf(span) == 1) return rounded ? SpanKind::kRoundedToken : SpanKind::kExactToken;
  return rounded ? SpanKind::kRoundedChunk : SpanKind::kExactChunk;
}

size_t MostBlocks(const proto::ModelLimits& limits) {
  size_t blocks = 0;
  for (const proto::CacheGroup& group : limits.cache_groups()) {
    if (HoldsStates(group)) continue;
    const uint32_t seen = group.window() > 0 ? group.window() : limits.max_context();
    blocks += size_t{limits.max_sequences()} * (BlocksFor(group, seen) + 3) +
              BlocksFor(group, limits.max_step_tokens());
  }
  return blocks;
}

// Adds a span's blocks and segments, with its tokens from `first_row` on.
void PlaceSpan(const proto::Span& span, int first_row, const proto::ModelLimits& limits,
               const StepArrays& arrays, StepCounts& counts) {
  Batch& batch = counts.batch;
  const int length = LengthOf(span);
  const auto position = static_cast<int>(span.position());
  CHECK_EQ(span.groups_size(), limits.cache_groups_size());
  for (int i = 0; i < span.groups_size(); ++i) {
    const proto::CacheGroup& group = limits.cache_groups(i);
    const proto::GroupUse& use = span.groups(i);
    // No op looks up a block before the window, so those need no entries.
    const int unseen = FirstVisibleBlock(group, position);
    CHECK_EQ(unseen + use.blocks_size(),
             HoldsStates(group) ? 0 : BlocksFor(group, position + length));
    arrays.groups[i].spans[batch.num_spans] = {first_row,
                                               length,
                                               position,
                                               counts.num_blocks - unseen,
                                               counts.num_segments[i],
                                               limits.vision().mrope() ? span.rope_shift() : 0};
    for (const int32_t block : use.blocks()) arrays.blocks[counts.num_blocks++] = OnDevice(block);

    int next_row = first_row;
    for (const proto::Segment& segment : use.segments()) {
      const auto tokens = static_cast<int32_t>(segment.length());
      const int32_t from = segment.from_state();
      arrays.groups[i].segments[counts.num_segments[i]++] = {
          next_row, tokens, from == kZeroState ? from : OnDevice(from),
          OnDevice(segment.to_state())};
      next_row += tokens;
    }
  }
  std::fill_n(arrays.span_of_row + first_row, length, batch.num_spans++);
}

// Returns the span's first row.
int AddSpan(const proto::Span& span, const proto::ModelLimits& limits, const StepArrays& arrays,
            StepCounts& counts) {
  Batch& batch = counts.batch;
  const int first_row = batch.num_tokens;
  const int length = LengthOf(span);
  PlaceSpan(span, first_row, limits, arrays, counts);
  arrays.tokens[first_row] = ~static_cast<int32_t>(span.slot());
  std::ranges::copy(span.token_ids(), arrays.tokens + first_row);
  std::ranges::copy(span.draft_ids(), arrays.tokens + first_row + 1);
  batch.num_tokens += length;
  batch.num_decodes += length == 1 && batch.mode == Batch::Mode::kWhole ? 1 : 0;
  batch.max_length = std::max(batch.max_length, length);
  return first_row;
}

void AddSampleRows(const proto::Span& span, int index, int first_row, const SlotSampling& slot,
                   int32_t mask, const StepArrays& arrays, StepCounts& counts) {
  const int length = LengthOf(span);
  const auto add_row = [&](int token) -> SampleRow& {
    counts.span_of_result.push_back(index);
    arrays.logit_rows[counts.num_logit_rows] = first_row + token;
    return arrays.sample_rows[counts.num_logit_rows++] = slot.row;
  };
  CHECK_LE(span.score_ids_size() + span.sample(), length);
  for (int i = 0; i < span.score_ids_size(); ++i) {
    SampleRow& row = add_row(i);
    row.given_token = span.score_ids(i);
    row.top_logprobs = std::max(row.top_logprobs, 0);
  }
  if (!span.sample()) return;
  const int drafts = DraftsOf(span);
  for (int i = 0; i <= drafts; ++i) {
    const int token = length - 1 - drafts + i;
    SampleRow& row = add_row(token);
    row.position = static_cast<int>(span.position()) + token + 1;
    row.mask = mask == kNoMask ? mask : mask + i;
    row.first_bias = counts.num_biases;
    row.num_biases = static_cast<int32_t>(slot.biases.size());
    row.first_draft = first_row + 1;
    row.num_drafts = i;
    if (counts.batch.mode == Batch::Mode::kTentative) row.use = SampleRow::Use::kVerify;
  }
  std::ranges::copy(slot.biases, arrays.biases + counts.num_biases);
  counts.num_biases += static_cast<int>(slot.biases.size());
}

// A draft is drawn as the row that checks it will draw, noise included, so it is right more often
// than the likeliest token would be.
void AddDraftPasses(const proto::StepPlan& plan, const StepArrays& arrays, StepCounts& counts) {
  std::vector<SequenceSpan> spans;
  for (int i = 0; i < plan.spans_size(); ++i) {
    if (plan.spans(i).model_drafts() > 0) spans.push_back(arrays.groups[0].spans[i]);
  }
  counts.draft_spans = static_cast<int>(spans.size());
  counts.draft_passes = spans.empty() ? 0 : spans.front().length - 1;
  for (int at = 0; at < counts.draft_passes * counts.draft_spans; ++at) {
    const int pass = at / counts.draft_spans;
    const SequenceSpan& span = spans[at % counts.draft_spans];
    const int row = span.first_row + pass;
    CHECK_EQ(span.length, counts.draft_passes + 1);
    arrays.own_numbers[at] = at;
    arrays.draft_spans[at] = {at % counts.draft_spans, 1, span.position + pass,
                              span.first_page,         0, span.rope_shift};
    arrays.draft_tokens[at] = pass == 0 ? arrays.tokens[row] : ~row;
    SampleRow& draft = arrays.draft_rows[at] = arrays.sample_rows[row];
    draft.top_logprobs = -1;
    draft.mask = kNoMask;
    draft.use = SampleRow::Use::kDraft;
  }
}

void ReadLogprobs(const SampleRow& row, const SampleResult& result, proto::Logprobs& logprobs) {
  logprobs.set_logprob(result.logprob);
  for (int i = 0; i < row.top_logprobs; ++i) {
    logprobs.add_top_ids(result.top_ids[i]);
    logprobs.add_top_logprobs(result.top_logprobs[i]);
  }
}

}  // namespace

StepArrays::StepArrays(Arena& arena, const proto::ModelLimits& limits) {
  for (const proto::CacheGroup& group : limits.cache_groups()) {
    groups.push_back({arena.Take<SequenceSpan>(limits.max_sequences()),
                      arena.Take<Segment>(HoldsStates(group) ? limits.max_segments() : 0)});
  }
  tokens = arena.Take<int32_t>(limits.max_step_tokens());
  span_of_row = arena.Take<int32_t>(limits.max_step_tokens());
  logit_rows = arena.Take<int32_t>(limits.max_logit_rows());
  sample_rows = arena.Take<SampleRow>(limits.max_logit_rows());
  const size_t round_tokens = limits.speculation().max_round_tokens();
  draft_spans = arena.Take<SequenceSpan>(round_tokens);
  draft_tokens = arena.Take<int32_t>(round_tokens);
  draft_rows = arena.Take<SampleRow>(round_tokens);
  own_numbers = arena.Take<int32_t>(round_tokens);
  counted = arena.Take<int64_t>(round_tokens);
  blocks = arena.Take<int32_t>(MostBlocks(limits));
  biases = arena.Take<LogitBias>(size_t{limits.max_sequences()} * kMaxLogitBiases);
  results = arena.Take<SampleResult>(limits.max_logit_rows());
  masks = arena.Take<uint32_t>(std::max<size_t>(limits.max_sequences(), round_tokens) *
                               MaskWords(limits.vocab_size()));
}

SlotSampling::SlotSampling(uint32_t slot, const proto::Sampling& sampling)
    : row{.seed = sampling.seed(),
          .slot = static_cast<int32_t>(slot),
          .top_logprobs =
              sampling.has_top_logprobs() ? static_cast<int32_t>(sampling.top_logprobs()) : -1,
          .temperature = sampling.temperature(),
          .top_k = sampling.top_k(),
          .top_p = sampling.has_top_p() ? sampling.top_p() : 1,
          .min_p = sampling.min_p(),
          .repetition_penalty =
              sampling.has_repetition_penalty() ? sampling.repetition_penalty() : 1,
          .frequency_penalty = sampling.frequency_penalty(),
          .presence_penalty = sampling.presence_penalty()} {
  CHECK_LE(row.top_logprobs, kMaxTopLogprobs);
  CHECK_LE(sampling.logit_bias_size(), kMaxLogitBiases);
  for (const proto::LogitBias& entry : sampling.logit_bias()) {
    biases.push_back({entry.token_id(), entry.bias()});
  }
}

StepCounts WriteStep(const proto::StepPlan& plan, const proto::ModelLimits& limits,
                     const std::vector<SlotSampling>& slots, bool rounds_prompts,
                     const StepArrays& arrays) {
  StepCounts counts{.num_segments = std::vector<int>(arrays.groups.size()),
                    .num_planned_spans = plan.spans_size()};
  if (plan.round()) counts.batch = {.max_length = kMaxRoundLength, .mode = Batch::Mode::kTentative};
  const auto write = [&](SpanKind kind) {
    counts.num_masks = 0;  // They are in the plan's order.
    for (int index = 0; index < plan.spans_size(); ++index) {
      const proto::Span& span = plan.spans(index);
      const int32_t mask = span.masked() ? counts.num_masks : kNoMask;
      if (span.masked()) counts.num_masks += 1 + DraftsOf(span);
      if ((plan.round() ? SpanKind::kExactChunk : KindOf(span, rounds_prompts)) != kind) continue;
      if (!span.tiles().empty()) counts.tiled_spans.emplace_back(index, counts.batch.num_spans);
      AddSampleRows(span, index, AddSpan(span, limits, arrays, counts), slots[span.slot()], mask,
                    arrays, counts);
    }
    return counts.batch.num_tokens;
  };
  counts.fp8_rows.first = write(SpanKind::kExactToken);
  write(SpanKind::kRoundedToken);
  counts.fp8_rows.count = write(SpanKind::kRoundedChunk) - counts.fp8_rows.first;
  write(SpanKind::kExactChunk);
  counts.shortlists_suffice = std::ranges::all_of(
      std::span(arrays.sample_rows, counts.num_logit_rows), ShortlistOp::Suffices);
  if (plan.round()) AddDraftPasses(plan, arrays, counts);
  return counts;
}

StepCounts WriteReplay(const proto::StepPlan& plan, const proto::ModelLimits& limits,
                       const std::vector<SlotSampling>& slots, const StepCounts& round,
                       const StepArrays& arrays) {
  CHECK(round.batch.mode == Batch::Mode::kTentative);
  StepCounts counts{.batch = {.num_tokens = round.batch.num_tokens,
                              .max_length = kMaxRoundLength,
                              .mode = Batch::Mode::kReplay},
                    .num_segments = std::vector<int>(arrays.groups.size())};
  std::fill_n(arrays.span_of_row, round.batch.num_tokens, -1);
  int row = 0;  // The spans are in the round's order, and so are its rows of logits.
  for (const proto::Span& span : plan.kept()) {
    while (arrays.sample_rows[row].slot != static_cast<int32_t>(span.slot()))
      CHECK_LT(++row, round.num_logit_rows);
    PlaceSpan(span, row, limits, arrays, counts);
    if (!HasPenalty(slots[span.slot()].row)) continue;
    for (const int32_t token : span.token_ids())
      arrays.counted[counts.num_counted++] = int64_t{span.slot()} * limits.vocab_size() + token;
  }
  return counts;
}

void PadStep(int num_spans, const proto::ModelLimits& limits, const StepArrays& arrays,
             StepCounts& counts) {
  if (counts.batch.num_spans == num_spans) return;
  proto::Span padding;
  padding.add_token_ids(0);
  AssignBlocks(padding, limits, [](const proto::CacheGroup&, int) { return kSpareBlock; });
  while (counts.batch.num_spans < num_spans) AddSpan(padding, limits, arrays, counts);
}

void AssignBlocks(proto::Span& span, const proto::ModelLimits& limits,
                  const std::function<int32_t(const proto::CacheGroup&, int)>& block) {
  const auto position = static_cast<int>(span.position());
  for (const proto::CacheGroup& group : limits.cache_groups()) {
    proto::GroupUse& use = *span.add_groups();
    if (HoldsStates(group)) {
      proto::Segment& segment = *use.add_segments();
      segment.set_length(LengthOf(span));
      segment.set_from_state(position == 0 ? kZeroState : block(group, 0));
      segment.set_to_state(block(group, 0));
      continue;
    }
    for (int i = FirstVisibleBlock(group, position);
         i < BlocksFor(group, position + LengthOf(span)); ++i)
      use.add_blocks(block(group, i));
  }
}

std::vector<int32_t> DraftsOfMaskedSpans(const StepArrays& arrays, const StepCounts& counts) {
  std::vector<int32_t> drafts;
  for (const SampleRow& row : std::span(arrays.sample_rows, counts.num_logit_rows)) {
    if (row.mask != kNoMask && row.num_drafts > 0)
      drafts.push_back(arrays.tokens[row.first_draft + row.num_drafts - 1]);
  }
  return drafts;
}

proto::StepResult ReadStep(const StepArrays& arrays, const StepCounts& counts) {
  proto::StepResult step;
  for (int i = 0; i < counts.num_planned_spans; ++i) step.add_spans();
  for (int i = 0; i < counts.num_logit_rows; ++i) {
    const SampleRow& row = arrays.sample_rows[i];
    const SampleResult& result = arrays.results[i];
    proto::SpanResult& span = *step.mutable_spans(counts.span_of_result[i]);
    // A row counts if the one before it did, and drew the row's own draft.
    if (const int drafts = row.num_drafts;
        drafts > 0 && (span.token_ids_size() < drafts ||
                       span.token_ids(drafts - 1) != arrays.tokens[row.first_draft + drafts - 1]))
      continue;
    if (result.token == kNoToken) {
      span.set_non_finite(true);
    } else if (row.given_token != kNoToken) {
      ReadLogprobs(row, result, *span.add_scores());
    } else {
      span.add_token_ids(result.token);
      if (row.top_logprobs >= 0) ReadLogprobs(row, result, *span.add_logprobs());
    }
  }
  return step;
}

}  // namespace sluice
