#include "scheduler/scheduler.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <string>
#include <utility>

namespace sluice {
namespace {

// How long excess prefixes are kept for requests that wait. A queue may never empty.
constexpr int kStepsToAwaitLeases = 64;
// Nothing is queued behind a step of so many tokens, or a request that comes meanwhile would wait
// for both. Beside such a step, the device's pause is short.
constexpr int kLongStepTokens = 2048;

proto::Failure InternalFailure(const std::string& message) {
  proto::Failure failure;
  failure.set_kind(proto::Failure::INTERNAL);
  failure.set_message(message);
  return failure;
}

// A plain step that follows a round also does some of its work.
std::optional<RoundShape> ShapeOf(const proto::StepPlan& plan) {
  if (plan.spans().empty() || (!plan.round() && !plan.kept().empty())) return std::nullopt;
  RoundShape shape{.sequences = plan.spans_size()};
  for (const proto::Span& span : plan.spans()) {
    if (span.has_setup() || span.prefill_tokens() > 0 || span.token_ids_size() > 1)
      return std::nullopt;
    shape.passes = std::max(shape.passes, static_cast<int>(span.model_drafts()));
    shape.drafts += static_cast<int>(span.model_drafts()) + span.draft_ids_size();
  }
  return shape;
}

}  // namespace

Scheduler::Scheduler(const proto::ModelLimits& limits)
    : limits_(limits),
      cache_(limits),
      budget_(cache_),
      pool_sizes_(cache_),
      // Every running request gets at least a token in every step.
      slots_(static_cast<int>(std::min(limits.max_sequences(), limits.max_step_tokens()))),
      speculator_(limits.speculation()),
      encoder_cache_(static_cast<int>(limits.vision().cache_rows())) {
  CHECK_GT(slots_.num_free(), 0);
  CHECK_GE(limits.max_logit_rows(), limits.max_sequences());
}

void Scheduler::Submit(proto::Submit submit, std::unique_ptr<TokenFilter> filter) {
  const uint64_t id = submit.request_id();
  if (const auto found = requests_.find(id); found != requests_.end()) {
    // Nobody could tell the two requests' outputs apart, so both end.
    const auto failure = InternalFailure(fmt::format("request {} was submitted twice", id));
    Request& first = *found->second;
    if (first.submit.tokenizer() != submit.tokenizer()) {
      *AddOutput(submit).mutable_failure() = failure;
    }
    Fail(first, failure);
  } else if (const auto fault = FindFault(submit, limits_)) {
    *AddOutput(submit).mutable_failure() = *fault;
  } else {
    if (filter) AddOutput(submit).set_compiled(true);
    const auto request = std::make_shared<Request>(std::move(submit), std::move(filter));
    request->arrival = arrivals_++;
    request->party = std::make_shared<Party>();
    if (request->submit.party() != 0) {
      std::erase_if(parties_, [](const auto& entry) { return entry.second.expired(); });
      request->party =
          parties_.try_emplace(request->submit.party(), request->party).first->second.lock();
    }
    waiting_.push_back(request);
    requests_.emplace(id, request);
    next_lacks_blocks_ = false;
  }
}

void Scheduler::AddPixels(proto::Pixels pixels) {
  const auto found = requests_.find(pixels.request_id());
  if (found == requests_.end()) return;
  if (!found->second->tiles.Take(std::move(pixels), limits_.vision().token_side()))
    Fail(*found->second, InternalFailure("an image's pixels are not of its size"));
  next_lacks_blocks_ = false;
}

void Scheduler::Cancel(uint64_t request_id) {
  const auto found = requests_.find(request_id);
  if (found == requests_.end()) return;
  found->second->cancelled = true;
  End(*found->second);
}

void Scheduler::Resize(const proto::Resize& resize) {
  pool_sizes_.Resize(resize);
  unplanned_resize_ = resize.number();
}

std::optional<proto::StepPlan> Scheduler::Plan() {
  // The engine may discard this one too, and with it any that is planned now.
  if (!in_flight_.empty() && in_flight_.back().discarded) return std::nullopt;
  if (!in_flight_.empty() && in_flight_.back().round) return std::nullopt;
  if (!is_pipeline() && !in_flight_.empty() && in_flight_.back().tokens >= kLongStepTokens)
    return std::nullopt;

  Step step{.tokens_left = static_cast<int>(limits_.max_step_tokens()),
            .rows_left = static_cast<int>(limits_.max_logit_rows()),
            .segments_left = static_cast<int>(limits_.max_segments())};
  step.plan.mutable_kept()->Swap(&kept_);
  cache_.tree().BeginStep(steps_planned_);
  const auto before = [](auto& a, auto& b) { return RunsBefore(*a.request, *b.request); };
  if (!std::ranges::is_sorted(running_, before)) running_.sort(before);
  if (running_.empty()) restoring_.clear();  // Waiting for their transfers holds nobody up.
  if (budget_.is_shared()) DivideBudget(step);
  TransferQueue& transfers = cache_.host().transfers();
  if (pool_sizes_.Shrink(requests_.empty(), step.plan)) transfers.AwaitAll();
  if (transfers.has_news()) *step.plan.mutable_before_moves() = transfers.Take();
  if (!step.plan.moves().empty()) {
    for (RunningRequest& running : running_) running.cache->FollowMoves();
  }
  PlanSpans(step);
  transfers.EndBatch();
  for (const auto& group : cache_.groups()) group->SaveAhead();
  // What is evicted from here on may be this step's work, so it travels with the next plan.
  if (transfers.has_news()) *step.plan.mutable_before_spans() = transfers.Take();
  // Only now, so that no span reads or is given what another span of this step writes.
  for (RunningRequest& running : running_) running.cache->Publish(running.computed);
  cache_.EndStep();
  EvictExcess();
  pool_sizes_.Cover(step.plan);
  return Finish(std::move(step));
}

// An idle server keeps every prefix, because its next request may continue any of them.
void Scheduler::EvictExcess() {
  if (waiting_.empty()) steps_with_waiters_ = 0;
  if (running_.empty() || (!waiting_.empty() && steps_with_waiters_ < kStepsToAwaitLeases)) return;
  pool_sizes_.EvictExcess(static_cast<int>(running_.size()));
}

std::optional<proto::StepPlan> Scheduler::Finish(Step step) {
  const std::optional<uint64_t> resize = std::exchange(unplanned_resize_, std::nullopt);
  if (step.spans.empty() && step.plan.pool_sizes().empty() && step.plan.kept().empty() &&
      !step.plan.has_before_moves() && !step.plan.has_before_spans()) {
    const auto may_wait = [](const auto& entry) {
      return entry.second->filter != nullptr || entry.second->tiles.awaits_pixels();
    };
    CHECK(requests_.empty() || !in_flight_.empty() || std::ranges::any_of(requests_, may_wait))
        << "no request can go on";
    if (resize && in_flight_.empty()) resized_ = *resize;
    if (resize && !in_flight_.empty()) in_flight_.back().resize = resize;
    return std::nullopt;
  }
  if (!waiting_.empty() && steps_with_waiters_ < kStepsToAwaitLeases) ++steps_with_waiters_;
  step.plan.set_number(steps_planned_++);
  // A step that overlaps another takes longer than it adds.
  const bool is_timed = !is_pipeline() || in_flight_.empty();
  in_flight_.push_back({.spans = std::move(step.spans),
                        .resize = resize,
                        .shape = is_timed ? ShapeOf(step.plan) : std::nullopt,
                        .round = step.plan.round(),
                        .tokens = static_cast<int>(limits_.max_step_tokens()) - step.tokens_left});
  return std::move(step.plan);
}

void Scheduler::PlanSpans(Step& step) {
  if (PlanAlone(step)) return;
  FreeSlotForNewParty(step);
  if (PlanRound(step)) return;
  PlanDecodes(step);
  PlanPrefills(step);
}

void Scheduler::PlanDecodes(Step& step) {
  if (is_pipeline()) DealDecodes();
  for (RunningRequest& running : running_) {
    if (running.computed == running.request->max_computed()) continue;  // Its end is in flight.
    if (running.sits_out || running.request->awaits_mask()) continue;
    if (!MakeRoomForNextToken(running, step)) {
      if (is_pipeline() && step.spans.empty()) PlanDecodes(step);  // Another takes its turn.
      return;
    }
    if (running.prefilled) AddSpan(running, 1, step);
  }
}

// Preempts the last requests as needed. False if that took `running` itself, the last one left.
bool Scheduler::MakeRoomForNextToken(RunningRequest& running, Step& step) {
  if (running.cache->Reach() <= running.computed) restoring_.clear();
  while (running.cache->Reach() <= running.computed) {
    const bool itself = &running_.back() == &running;
    Preempt(std::prev(running_.end()));
    step.closed = true;
    if (itself) return false;
  }
  return true;
}

// Its step has changed its recurrent state and its penalties, so it cannot simply repeat the span.
void Scheduler::PreemptLate(PlannedSpan& span) {
  span.most_draws = 0;
  const auto running = std::ranges::find(running_, span.request, &RunningRequest::request);
  CHECK(running != running_.end());
  Preempt(running);
}

proto::Span& Scheduler::AddSpan(RunningRequest& running, int most_tokens, Step& step) {
  Request& request = *running.request;
  const int start = running.computed;
  if (running.cache->Reach() <= start) restoring_.clear();
  const bool score = request.wants_scores() && start < request.prompt_length - 1;
  const int room = score ? std::min(most_tokens, step.rows_left) : most_tokens;
  const int end = std::min({request.length(), start + room, running.cache->Reach()});
  const bool reaches_end = end == request.length();
  const bool sample = reaches_end && request.submit.max_tokens() > 0;
  CHECK_GT(end, start);

  proto::Span& span = *step.plan.add_spans();
  span.set_slot(running.slot.id());
  span.set_position(start);
  span.set_sample(sample);
  if (!running.prefilled) span.set_prefill_tokens(running.prefill_tokens);
  span.set_masked(sample && request.filter && request.filter->MayForbid(request.samples_in_flight));
  const int32_t* tokens = request.tokens.data();
  if (end <= request.num_known()) span.mutable_token_ids()->Add(tokens + start, tokens + end);
  if (score) {
    const int scored_end = std::min(end + 1, request.prompt_length);
    span.mutable_score_ids()->Add(tokens + start + 1, tokens + scored_end);
  }
  request.tiles.Plan(end, encoder_cache_, span);
  const bool may_admit = !waiting_.empty() && slots_.num_free() > 0;
  step.segments_left -= running.cache->Plan(end, may_admit, span);

  step.spans.push_back({.request = running.request,
                        .start = start,
                        .end = end,
                        .sample = sample,
                        .masked = span.masked()});
  step.tokens_left -= end - start;
  step.rows_left -= span.score_ids_size() + (sample ? 1 : 0);
  running.computed = end;
  running.prefilled = reaches_end;
  running.last_step = steps_planned_;
  ++request.spans_in_flight;
  if (sample) ++request.samples_in_flight;
  return span;
}

std::vector<uint32_t> Scheduler::Masks(Tokens drafts) {
  CHECK(MasksAreDue());
  StepInFlight& step = in_flight_.back();
  const size_t words = (limits_.vocab_size() + 31) / 32;
  const auto sharers = static_cast<int>(std::ranges::count_if(step.spans, &PlannedSpan::masked));
  std::vector<uint32_t> masks;
  for (PlannedSpan& span : step.spans) {
    if (!span.masked) continue;
    const Tokens own = drafts.first(span.drafts.size());
    drafts = drafts.subspan(own.size());
    // They stay so for the samples that nobody will read.
    masks.resize(masks.size() + (1 + own.size()) * words, ~0U);
    if (step.discarded || span.request->ended) continue;
    const std::span<uint32_t> mask = std::span(masks).last((1 + own.size()) * words);
    try {
      TokenFilter& filter = *span.request->filter;
      if (!filter.FillMask(mask.first(words))) {
        PreemptLate(span);
      } else if (!own.empty()) {
        span.most_draws = 1 + filter.FillDraftMasks(own, sharers, mask.subspan(words));
      }
    } catch (const std::exception& error) {
      std::ranges::fill(mask, ~0U);
      proto::Failure failure =
          InternalFailure(fmt::format("the reply cannot go on: {}", error.what()));
      failure.set_kind(proto::Failure::INVALID_REQUEST);
      Fail(*span.request, failure);
    }
  }
  return masks;
}

void Scheduler::Commit(proto::StepResult result) {
  CHECK(!in_flight_.empty());
  CHECK_EQ(result.number(), steps_planned_ - in_flight_.size());
  if (result.discarded()) DiscardStepsInFlight();
  const StepInFlight& step = in_flight_.front();
  if (!step.discarded) CHECK_EQ(result.spans_size(), std::ssize(step.spans));
  for (int i = 0; i < std::ssize(step.spans); ++i) {
    const PlannedSpan& span = step.spans[i];
    --span.request->spans_in_flight;
    if (span.sample) --span.request->samples_in_flight;
    if (!step.discarded) CommitSpan(span, *result.mutable_spans(i));
  }
  if (step.shape && !step.discarded && result.seconds() > 0)
    speculator_.NoteTime(*step.shape, result.seconds());
  resized_ = step.resize.value_or(resized_);
  if (result.transferred() > transferred_) next_lacks_blocks_ = false;
  transferred_ = result.transferred();
  in_flight_.pop_front();
}

// Every running request starts again. The steps' moves and sizes stand.
void Scheduler::DiscardStepsInFlight() {
  for (StepInFlight& step : in_flight_) step.discarded = true;
  for (; !running_.empty(); running_.pop_back()) {
    running_.back().cache->Retire(running_.back().computed, /*abandoned=*/true);
    --running_.back().request->party->running;
    waiting_.push_back(running_.back().request);
  }
  restoring_.clear();
  encoder_cache_.Clear();
  cache_.tree().Discard(steps_planned_ - in_flight_.size());
}

void Scheduler::CommitSpan(const PlannedSpan& span, proto::SpanResult& result) {
  Request& request = *span.request;
  if (result.non_finite()) {
    if (!request.ended) {
      Fail(request, InternalFailure("the model's output was not finite (NaN or infinity): its "
                                    "weights may be damaged, or it overflows on this input"));
    }
    // Only logits are checked, so the fault may lie in any page that the span read.
    cache_.tree().Forget(request.salts, request.tokens);
    encoder_cache_.Clear();
  }
  if (request.ended || span.most_draws == 0) return;

  // After a preemption, a span may repeat scores that were reported.
  const int first_new_score = request.num_scored - span.start;
  const bool has_scores = !result.scores().empty() && first_new_score < result.scores_size();
  const bool last = span.end == request.max_computed();
  if (!has_scores && !span.sample && !last) return;

  proto::SequenceOutput& output = AddOutput(request.submit);
  output.set_cached_tokens(*request.cached_tokens);
  for (int i = first_new_score; has_scores && i < result.scores_size(); ++i) {
    *output.add_prompt_logprobs() = std::move(*result.mutable_scores(i));
    ++request.num_scored;
  }
  if (span.sample) {
    output.mutable_token_ids()->Swap(result.mutable_token_ids());
    output.mutable_logprobs()->Swap(result.mutable_logprobs());
    CommitDraws(span, output);
  } else if (last) {
    output.set_finish_reason(proto::FINISH_REASON_LENGTH);
  }
  if (output.finish_reason() != proto::FINISH_REASON_NONE) End(request);
}

// Leaves in the output those that count, up to one that ends the reply.
void Scheduler::CommitDraws(const PlannedSpan& span, proto::SequenceOutput& output) {
  Request& request = *span.request;
  CHECK(!output.token_ids().empty() && output.token_ids_size() <= span.end - span.start);
  request.alone = false;
  Tokens draws = {output.token_ids().data(),
                  static_cast<size_t>(std::min(output.token_ids_size(), span.most_draws))};
  for (size_t i = 0; i + 1 < draws.size(); ++i) {
    if (request.FinishReasonOf(draws[i]) != proto::FINISH_REASON_NONE) {
      draws = draws.first(i + 1);
    } else {
      request.tokens.push_back(draws[i]);
    }
  }
  if (span.running != nullptr) Keep(span, draws);
  const auto count = static_cast<int>(draws.size());
  output.mutable_token_ids()->Truncate(count);
  while (output.logprobs_size() > count) output.mutable_logprobs()->RemoveLast();
  output.set_finish_reason(request.FinishReasonOf(draws.back()));
  // The last token stays out of `tokens`, and so a discarded step's work stays out of the cache.
  if (output.finish_reason() != proto::FINISH_REASON_NONE) return;
  request.tokens.push_back(draws.back());
  if (request.filter) request.filter->Accept(draws);
}

proto::SequenceOutput& Scheduler::AddOutput(const proto::Submit& submit) {
  proto::SequenceOutput& output = *outputs_[submit.tokenizer()].add_sequences();
  output.set_request_id(submit.request_id());
  return output;
}

void Scheduler::Fail(Request& request, const proto::Failure& failure) {
  *AddOutput(request.submit).mutable_failure() = failure;
  End(request);
}

// This may destroy `request`.
void Scheduler::End(Request& request) {
  request.ended = true;
  const auto running = std::ranges::find_if(running_, [&](const RunningRequest& candidate) {
    return candidate.request.get() == &request;
  });
  if (running != running_.end()) {
    Release(running);
  } else {
    std::erase_if(waiting_, [&](const auto& candidate) { return candidate.get() == &request; });
    ReleaseHeldHit(request);
  }
  next_lacks_blocks_ = false;
  requests_.erase(request.submit.request_id());
}

void Scheduler::Preempt(std::list<RunningRequest>::iterator running) {
  waiting_.push_back(running->request);
  Release(running);
  ++preemptions_;
}

// Steps in flight may still use the slot and the blocks. They run before any step that reuses them.
void Scheduler::Release(std::list<RunningRequest>::iterator running) {
  running->cache->Retire(running->computed, /*abandoned=*/false);
  --running->request->party->running;
  running_.erase(running);
  next_lacks_blocks_ = false;
}

Scheduler::Outputs Scheduler::TakeOutputs() { return std::exchange(outputs_, {}); }

bool Scheduler::idle() const {
  return requests_.empty() && in_flight_.empty() && kept_.empty() && !unplanned_resize_ &&
         !pool_sizes_.above_pin();
}

proto::SchedulerLoad Scheduler::load() const {
  proto::SchedulerLoad load;
  load.set_running(running_.size());
  load.set_waiting(waiting_.size());
  load.set_blocks_in_use(cache_.groups().front()->num_held());
  load.set_preemptions(preemptions_);
  load.set_resized(resized_);
  *load.mutable_speculation() = speculator_.counts();
  load.set_restored_tokens(restored_tokens_);
  load.set_encoded_image_tokens(encoder_cache_.encoded_tokens());
  pool_sizes_.Report(load);
  for (int group = 0; group < load.pools_size(); ++group)
    load.mutable_pools(group)->set_on_host(cache_.host().num_used(group));
  return load;
}

}  // namespace sluice
