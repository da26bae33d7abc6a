#include "engine/step/step_runner.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "engine/vision/tower.h"

namespace sluice {
namespace {

// A decode step costs little more for a few rows more, so some twenty recordings serve every size.
// With an expert cache, though, the padding's experts would take slots from a small batch's.
std::vector<int> DecodeBuckets(int max_sequences, bool caches_experts) {
  const int small_step = caches_experts ? 1 : 8;
  std::vector<int> buckets;
  for (int size = 1; size < max_sequences; size += size < 32 ? std::min(size, small_step) : 16) {
    buckets.push_back(size);
  }
  buckets.push_back(max_sequences);
  return buckets;
}

}  // namespace

size_t StepRunner::StagingBytes(const MemoryPlan& plan) {
  Arena measure;
  [[maybe_unused]] const StepArrays arrays(measure, plan.limits);
  measure.Take(plan.experts ? plan.experts->table_bytes : 0);
  return plan.limits.max_steps_in_flight() * measure.peak();
}

StepRunner::StepRunner(LoadedModel loaded, const proto::EngineOptions& options)
    : loaded_(std::move(loaded)),
      pools_(loaded_.plan, backend(), std::move(loaded_.experts)),
      host_blocks_(loaded_.plan, backend()),
      stages_(Arena(pools_.workspace()), loaded_.plan.limits, *loaded_.model,
              backend().activation_type(), loaded_.ranks.get(), loaded_.pipeline.get()),
      rounds_prompts_(!options.bf16_activations()),
      drafted_(backend().CreateFence()),
      slots_(loaded_.plan.limits.max_sequences()) {
  const MemoryPlan& plan = loaded_.plan;
  if (!backend().is_host() && !options.enforce_eager()) {
    // All stages warm up with the same steps, whether or not they have experts.
    const bool caches_experts = plan.limits.cache_groups(0).has_elasticity();
    for (const int size : DecodeBuckets(static_cast<int>(slots_.size()), caches_experts))
      decode_graphs_[size];
  }
  const size_t steps = plan.limits.max_steps_in_flight();
  for (size_t i = 0; i < steps; ++i) {
    std::byte* const staging = &loaded_.staging[i * (StagingBytes(plan) / steps)];
    Arena arena(staging);
    pending_.push_back(
        {staging, StepArrays(arena, plan.limits), arena.Take(0), backend().CreateFence()});
  }
}

void StepRunner::WarmUp() {
  if (backend().is_host()) return;
  const auto run = [&](int num_spans, uint32_t length, int drafts = 0, bool sees = false) {
    proto::StepPlan plan;
    plan.set_round(drafts > 0);
    for (int slot = 0; slot < num_spans; ++slot) {
      proto::Span& span = *plan.add_spans();
      span.set_slot(slot);
      span.mutable_setup();
      span.mutable_token_ids()->Resize(static_cast<int>(length), 0);
      span.set_prefill_tokens(length);
      span.set_sample(true);
      span.set_model_drafts(limits().speculation().mtp() ? drafts : 0);
      span.mutable_draft_ids()->Resize(drafts - static_cast<int>(span.model_drafts()), 0);
      if (sees) *span.add_tiles() = BlankScreenshot(limits().vision());
      AssignBlocks(span, limits(), [](const proto::CacheGroup&, int) { return kSpareBlock; });
    }
    Launch(plan);
    Collect();
  };
  const uint32_t longest = std::min(limits().max_step_tokens(), limits().max_context());
  // First, so that the workspace which it borrows is back with the experts by the end.
  if (limits().has_vision()) run(1, std::min(longest, 32U), 0, /*sees=*/true);
  for (const auto& [size, graph] : decode_graphs_) run(size, 1);
  const auto most_drafts =
      std::min(limits().speculation().max_round_tokens(), limits().max_context());
  for (const int drafts : {3, kMaxDrafts}) {
    if (std::cmp_less(drafts, most_drafts)) run(1, 1, drafts);
  }
  run(1, std::min(longest, 2 * kLongestExactPrefill));
  if (ExpertPool* experts = pools_.experts()) experts->ForgetUses();
}

void StepRunner::SetUpSlot(uint32_t slot, const proto::SlotSetup& setup) {
  slots_.at(slot) = SlotSampling(slot, setup.sampling());
  SampleRow& row = slots_[slot].row;
  row.top_logprobs = std::min(row.top_logprobs, static_cast<int>(limits().vocab_size()));
  if (!HasPenalty(row) || !loaded_.leads) return;
  std::vector<TokenCount> counts(limits().vocab_size());
  for (int i = 0; i < setup.history_size(); ++i) {
    TokenCount& seen = counts.at(setup.history(i));
    seen = static_cast<uint32_t>(i) < setup.prompt_length() ? kInPrompt : CountOneMore(seen);
  }
  backend().Copy(stages_.counts_of(slot), counts.data(), counts.size() * sizeof(TokenCount));
}

void StepRunner::Upload(const PendingStep& step, const StepCounts& counts) {
  const StepArrays& host = step.arrays;
  const StepArrays& device = stages_.arrays();
  const auto* end = reinterpret_cast<const std::byte*>(host.blocks + counts.num_blocks);
  backend().Copy(pools_.workspace(), step.staging, end - step.staging);
  if (counts.num_biases > 0) {
    backend().Copy(device.biases, host.biases, counts.num_biases * sizeof(LogitBias));
  }
}

size_t StepRunner::WorkspaceBytes(const proto::StepPlan& plan) {
  constexpr int kTokensApart = 512;
  int tokens = plan.round() ? static_cast<int>(limits().speculation().max_round_tokens()) : 0;
  int tile_tokens = 0;
  for (const proto::Span& span : plan.spans()) {
    tokens += plan.round() ? 0 : std::max(span.token_ids_size(), 1);
    for (const proto::TileUse& tile : span.tiles())
      tile_tokens = std::max(tile_tokens, static_cast<int>(tile.rows() * tile.cols()));
  }
  const auto round_up = [](int count) {
    return (count + kTokensApart - 1) / kTokensApart * kTokensApart;
  };
  tokens = round_up(tokens);
  tile_tokens =
      std::min(round_up(tile_tokens), static_cast<int>(limits().vision().max_tile_tokens()));
  const auto [entry, added] = workspace_bytes_.try_emplace({tokens, tile_tokens});
  if (added && tokens > 0)
    entry->second =
        Stages::WorkspaceBytes(limits(), *loaded_.model, backend(), tokens, tile_tokens);
  return entry->second;
}

// A graph has one slice of patience.
bool StepRunner::UsesGraphs(int tokens) const {
  return !decode_graphs_.empty() &&
         (pools_.experts() == nullptr || pools_.experts()->JoinSlices(tokens) <= 1);
}

// `shape` starts with the tokens, or is empty for a stage that is never recorded.
void StepRunner::RunStage(Stage stage, std::array<int, 3> shape,
                          const std::function<Program()>& build, const Execute& execute) {
  if (execute) return execute(stage, build());
  if (shape[0] == 0 || !UsesGraphs(shape[0])) return backend().RunAll(build());
  round_graphs_.Run(backend(), {static_cast<int>(stage), shape[0], shape[1], shape[2]}, build);
}

// The round has been collected, so its arrays are free.
void StepRunner::Replay(const proto::StepPlan& plan, const Execute& execute) {
  CHECK_EQ(launched_, collected_);
  const PendingStep& step = latest();
  const Batch& round = step.counts.batch;
  const StepCounts kept = WriteReplay(plan, limits(), slots_, step.counts, step.arrays);
  const bool has_states = limits().max_segments() > 0 || limits().speculation().mtp();
  if (!has_states && kept.num_counted == 0) return;
  Upload(step, kept);
  if (has_states) {
    RunStage(
        Stage::kReplay, {round.num_tokens, round.num_spans, kept.batch.num_spans},
        [&] { return stages_.Replay(step.counts, kept, pools_.CachesFor(round.num_tokens)); },
        execute);
  }
  if (kept.num_counted > 0 && loaded_.leads)
    RunStage(Stage::kReplay, {}, [&] { return stages_.Count(kept); }, execute);
  step.finished->Place();
}

StepRunner::PendingStep& StepRunner::Begin(const proto::StepPlan& plan, const Execute& execute) {
  CHECK_LT(launched_ - collected_, pending_.size());
  if (!plan.kept().empty()) Replay(plan, execute);
  host_blocks_.Run(plan.before_moves(), pools_.groups());
  pools_.Prepare(plan, pools_.experts() != nullptr ? WorkspaceBytes(plan) : 0);
  if (ExpertPool* experts = pools_.experts()) experts->BeginStep();
  host_blocks_.Run(plan.before_spans(), pools_.groups());
  PendingStep& step = pending_[launched_++ % pending_.size()];
  if (step.counts.batch.mode == Batch::Mode::kTentative) step.finished->Wait();  // For its replay.
  for (const proto::Span& span : plan.spans()) {
    if (span.has_setup()) SetUpSlot(span.slot(), span.setup());
  }
  step.number = plan.number();
  step.counts = WriteStep(plan, limits(), slots_, rounds_prompts_, step.arrays);
  return step;
}

void StepRunner::Encode(const StepCounts& counts, const StepImages& images,
                        const Execute& execute) {
  const Stages::ImageMemory memory = stages_.MemoryOf(counts, images);
  if (!images.positions.empty()) {
    backend().Copy(memory.positions, images.positions.data(),
                   images.positions.size() * sizeof(RopePosition));
  }
  if (loaded_.model->encoder() == nullptr) return;
  for (size_t piece = 0; piece < images.pieces.size(); ++piece) {
    const std::string& rgb = images.pieces[piece].tile->rgb();
    if (!rgb.empty()) backend().Copy(memory.rgb, rgb.data(), rgb.size());
    const auto build = [&] { return stages_.Encoder(counts, images, piece, !rgb.empty()); };
    if (loaded_.model->tower()->on_host()) {
      RunWithWeightsOnHost(build(), backend());
    } else {
      RunStage(Stage::kEncoder, {}, build, execute);
    }
  }
}

void StepRunner::Draft(const StepCounts& counts, const Execute& execute) {
  if (loaded_.model->drafter() != nullptr) {
    RunStage(
        Stage::kDrafts,
        {counts.draft_spans, counts.draft_passes,
         loaded_.ranks && counts.shortlists_suffice ? 1 : 0},
        [&] {
          return stages_.Drafts(counts, pools_.CachesFor(counts.batch.num_tokens), loaded_.leads);
        },
        execute);
  }
  if (loaded_.pipeline)
    RunStage(Stage::kDrafts, {}, [&] { return stages_.ShareDrafts(); }, execute);
}

void StepRunner::FetchDrafts(const PendingStep& step) {
  if (step.counts.draft_passes == 0) return;
  backend().Copy(step.arrays.tokens, stages_.arrays().tokens,
                 step.counts.batch.num_tokens * sizeof(int32_t));
}

void StepRunner::Finish(const PendingStep& step, const Execute& execute) {
  if (const int rows = step.counts.num_logit_rows; rows > 0 && loaded_.model->stage().is_last()) {
    RunStage(
        Stage::kSampler, {}, [&] { return stages_.Sampler(step.counts, loaded_.leads); }, execute);
    backend().Copy(step.arrays.results, stages_.arrays().results, rows * sizeof(SampleResult));
  }
  if (step.counts.num_masks == 0) FetchDrafts(step);
  if (const ExpertPool* experts = pools_.experts()) experts->TakeSnapshot(step.experts);
  step.finished->Place();
}

void StepRunner::LaunchThrough(const proto::StepPlan& plan, const Execute& execute) {
  const PendingStep& step = Begin(plan, execute);
  if (plan.spans().empty()) return Finish(step, execute);
  const StepCounts& counts = step.counts;
  const Batch& batch = counts.batch;
  Upload(step, counts);
  if (counts.draft_passes > 0) Draft(counts, execute);
  if (counts.num_masks > 0) {
    FetchDrafts(step);
    drafted_->Place();
  }
  const StepImages images = ListImages(plan, limits().vision(), step.arrays, counts);
  if (!images.pieces.empty()) Encode(counts, images, execute);
  RunStage(
      Stage::kTarget, {plan.round() ? batch.num_tokens : 0, batch.num_spans},
      [&] {
        return stages_.Target(counts, counts.num_logit_rows, pools_.CachesFor(batch.num_tokens),
                              images);
      },
      execute);
  if (counts.num_masks == 0) Finish(step, execute);
}

void StepRunner::Launch(const proto::StepPlan& plan) {
  const auto is_decode = [](const proto::Span& span) {
    return span.token_ids_size() <= 1 && span.sample() && span.tiles().empty() &&
           span.prefill_tokens() <= kLongestExactPrefill;
  };
  const auto bucket = decode_graphs_.lower_bound(plan.spans_size());
  if (plan.spans().empty() || plan.round() || bucket == decode_graphs_.end() ||
      !UsesGraphs(bucket->first) || !std::ranges::all_of(plan.spans(), is_decode))
    return LaunchThrough(plan, nullptr);

  auto& [size, graph] = *bucket;
  PendingStep& step = Begin(plan, nullptr);
  PadStep(size, limits(), step.arrays, step.counts);
  Upload(step, step.counts);
  if (!graph) {
    graph = CompileAroundHandovers(backend(),
                                   stages_.Target(step.counts, size, pools_.CachesFor(size)));
  }
  graph(plan.spans_size());
  if (step.counts.num_masks == 0) Finish(step, nullptr);
}

std::vector<int32_t> StepRunner::Drafts() {
  const PendingStep& step = latest();
  if (step.counts.draft_passes > 0) drafted_->Wait();
  return DraftsOfMaskedSpans(step.arrays, step.counts);
}

void StepRunner::Sample(std::span<const uint32_t> masks) {
  const PendingStep& step = latest();
  if (loaded_.leads) {
    CHECK_EQ(masks.size(), step.counts.num_masks * MaskWords(limits().vocab_size()));
    std::ranges::copy(masks, step.arrays.masks);
    backend().Copy(stages_.arrays().masks, step.arrays.masks, masks.size_bytes());
  }
  Finish(step, nullptr);
}

bool StepRunner::OldestFinished() { return oldest().finished->Reached(); }

proto::StepResult StepRunner::Collect() {
  CHECK_LT(collected_, launched_);
  const PendingStep& step = oldest();
  step.finished->Wait();
  ++collected_;
  proto::StepResult result;
  if (loaded_.leads) result = ReadStep(step.arrays, step.counts);
  result.set_number(step.number);
  result.set_transferred(host_blocks_.Poll());
  if (ExpertPool* experts = pools_.experts()) result.set_discarded(!experts->EndStep(step.experts));
  return result;
}

std::optional<proto::ExpertReport> StepRunner::experts() const {
  return pools_.experts() != nullptr ? pools_.experts()->Report() : loaded_.resident_experts;
}

}  // namespace sluice
