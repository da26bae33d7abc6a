// The scheduler's choice of the prompts that a step computes, and of the requests that start.
#include <algorithm>

#include "scheduler/scheduler.h"

namespace sluice {
namespace {

// Of one span, if it leaves a checkpoint at each of its places to resume and in its reply.
constexpr int kMostSegments = 9;
// Memory is made ready for about this many requests to start in one step.
constexpr int kMostStarting = 16;

}  // namespace

CacheBudget::Blocks Scheduler::BlocksToGoOn() const {
  CacheBudget::Blocks blocks = cache_.HeldBlocks();
  for (const RunningRequest& running : running_) {
    if (running.computed < running.request->max_computed())
      running.cache->AddBlocksToGoOn(running.computed, blocks);
  }
  return blocks;
}

// The running requests come first, and the one whose turn it is next.
void Scheduler::DivideBudget(Step& step) {
  CacheBudget::Blocks needed = BlocksToGoOn();
  while (!budget_.Covers(needed)) {
    if (restoring_.empty()) {
      Preempt(std::prev(running_.end()));
      step.closed = true;
    } else {
      restoring_.clear();
    }
    needed = BlocksToGoOn();
  }

  const auto running = static_cast<int>(running_.size());
  const int starting =
      std::min({static_cast<int>(waiting_.size()), slots_.num_free(), kMostStarting});
  std::optional<SequenceCache> next;  // Keeps its hit from eviction.
  if (const std::shared_ptr<Request> first = starting > 0 ? FirstWaiting() : nullptr) {
    next.emplace(cache_, *first);
    CacheBudget::Blocks with_next = cache_.HeldBlocks();
    next->AddBlocksToStart({running, step.segments_left}, with_next);
    for (const RunningRequest& other : running_)
      other.cache->AddBlocksToGoOn(other.computed, with_next);
    if (budget_.Covers(with_next)) {
      needed = with_next;
    } else {
      next.reset();
    }
  }
  const bool has_prompts =
      starting > 0 || !std::ranges::all_of(running_, &RunningRequest::prefilled);
  CacheBudget::Blocks wanted = needed;
  for (size_t i = 0; i < wanted.size(); ++i)
    wanted[i] += cache_.groups()[i]->BlocksForComfort(
        {running, starting, has_prompts ? step.tokens_left : 0});
  budget_.Divide(needed, pool_sizes_.pins(), wanted);
}

// While a request runs alone nothing else is in flight, so that a crash can only be its own.
bool Scheduler::PlanAlone(Step& step) {
  for (RunningRequest& running : running_) {
    if (!running.request->alone) continue;
    if (running.prefilled) return true;
    AddSpan(running, step.tokens_left, step);
    return true;
  }
  if (slots_.num_free() == 0 || !std::ranges::all_of(running_, &RunningRequest::prefilled))
    return false;
  const std::shared_ptr<Request> first = FirstWaiting();
  if (!first || !first->alone) return false;
  if (!in_flight_.empty()) return true;
  std::optional<Candidate> candidate = TryToFit(first, step);
  if (!candidate) return false;
  *AddSpan(Admit(std::move(*candidate)), step.tokens_left, step).mutable_setup() =
      first->MakeSlotSetup();
  return true;
}

// A party that has several slots gives one to a party that has none.
void Scheduler::FreeSlotForNewParty(const Step& step) {
  if (slots_.num_free() > 0 || waiting_.empty() ||
      !std::ranges::all_of(running_, &RunningRequest::prefilled))
    return;
  const std::shared_ptr<Request> first = FirstWaiting();
  if (!first || first->party->running > 0 || first->alone || first->spans_in_flight > 0) return;
  const auto yields = std::find_if(running_.rbegin(), running_.rend(), [&](const auto& running) {
    return running.request->party->running > 1 &&
           PriorityOf(*running.request) >= PriorityOf(*first);
  });
  if (yields != running_.rend() &&
      SequenceCache(cache_, *first).Fits({static_cast<int>(running_.size()), step.segments_left}))
    Preempt(std::prev(yields.base()));
}

// Prompts go in order, but one that would fill the step gets only its share if another passes it.
// The step is then short too, unless that one is long itself.
void Scheduler::PlanPrefills(Step& step) {
  const int share = std::max(static_cast<int>(limits_.max_step_tokens()) / kPassedShare, 1);
  if (is_pipeline()) step.tokens_left = std::min(step.tokens_left, PromptTokensOfStep());
  std::optional<Work> passed;
  while (step.tokens_left > 0 && step.rows_left > 0) {
    RunningRequest* next = NextInPrefill(step, passed);
    const bool starts = next == nullptr;
    if (starts) {
      std::optional<Candidate> candidate = NextCandidate(step, passed);
      if (!candidate) return;
      next = &Admit(std::move(*candidate));
    }
    const Work work = next->work();
    const int room = next->request->wants_scores() ? std::min(step.tokens_left, step.rows_left)
                                                   : step.tokens_left;
    const bool yields =
        work.tokens > room && (NextInPrefill(step, work) != nullptr || NextCandidate(step, work));
    proto::Span& span =
        AddSpan(*next, yields ? std::clamp(room / 2, 1, share) : step.tokens_left, step);
    if (starts) *span.mutable_setup() = next->request->MakeSlotSetup();
    if (yields) passed = work;
    if (!yields && !next->prefilled) return;
  }
}

Scheduler::RunningRequest* Scheduler::NextInPrefill(const Step& step,
                                                    const std::optional<Work>& passed) {
  if (limits_.max_segments() > 0 && step.segments_left < kMostSegments) return nullptr;
  for (RunningRequest& running : running_) {
    if (running.prefilled || (passed && !running.work().Passes(*passed))) continue;
    if (running.request->awaits_mask() || running.cache->Reach() <= running.computed) continue;
    if (std::ranges::count(step.spans, running.request, &PlannedSpan::request) == 0)
      return &running;
  }
  return nullptr;
}

// Of those that wait for no mask, pixels or transfer.
std::shared_ptr<Request> Scheduler::FirstWaiting(const std::optional<Work>& passed) {
  const std::shared_ptr<Request>* first = nullptr;
  for (const std::shared_ptr<Request>& request : waiting_) {
    if (first != nullptr && !StartsBefore(*request, **first)) continue;
    const auto held = std::ranges::find(restoring_, request, &Candidate::request);
    if (request->awaits_mask() || request->tiles.awaits_pixels()) continue;
    if (held != restoring_.end() && held->restored_by > transferred_) continue;
    if (!passed || WorkOf(*request).Passes(*passed)) first = &request;
  }
  return first != nullptr ? *first : nullptr;
}

Work Scheduler::WorkOf(Request& waiting) {
  if (!waiting.uncached) {
    const auto path = cache_.tree().Match(waiting.salts, waiting.Skippable());
    waiting.uncached = waiting.length() - cache_.FindLongestHit(path);
  }
  return {waiting.submit.priority(), *waiting.uncached};
}

// Short work also passes a request that lacks blocks, until that one is overdue.
std::optional<Scheduler::Candidate> Scheduler::NextCandidate(const Step& step,
                                                             const std::optional<Work>& passed) {
  if (step.closed || slots_.num_free() == 0) return std::nullopt;
  const std::shared_ptr<Request> first = FirstWaiting();
  if (!first || first->alone || first->spans_in_flight > 0) return std::nullopt;
  if (!passed || WorkOf(*first).Passes(*passed)) {
    std::optional<Candidate> candidate = TryToFit(first, step);
    if (candidate || !next_lacks_blocks_) return candidate;
  }
  if (first->overdue && (!passed || next_lacks_blocks_)) return std::nullopt;
  const std::shared_ptr<Request> shorter = FirstWaiting(passed.value_or(WorkOf(*first)));
  // A slot's setup needs every token.
  if (!shorter || shorter == first || shorter->alone || shorter->spans_in_flight > 0)
    return std::nullopt;
  return TryToFit(shorter, step);
}

std::optional<Scheduler::Candidate> Scheduler::TryToFit(const std::shared_ptr<Request>& request,
                                                        const Step& step) {
  const Vacancy vacancy{static_cast<int>(running_.size()), step.segments_left};
  auto cache = std::make_unique<SequenceCache>(cache_, *request);
  next_lacks_blocks_ = !cache->Fits(vacancy);
  if (!next_lacks_blocks_ && !std::exchange(request->restored, true)) {
    if (const int gain = cache_.Restore(*request); gain > 0) {
      restored_tokens_ += gain;
      cache = std::make_unique<SequenceCache>(cache_, *request);
      next_lacks_blocks_ = !cache->Fits(vacancy);
    }
  }
  if (next_lacks_blocks_) return std::nullopt;
  const int cached = cache->hit_length();
  request->uncached = request->length() - cached;
  // One step later it finds more in the cache. This is how `n` choices compute their prompt once.
  for (const PlannedSpan& span : step.spans) {
    if (ComputesPrefixOf(span, *request, cached)) return std::nullopt;
  }
  if (!HasPixels(*request, cached)) return std::nullopt;
  const uint64_t restored_by = cache->restored_by();
  Candidate candidate{request, std::move(cache), restored_by};
  if (restored_by <= transferred_ || running_.empty() || request->alone) return candidate;
  ReleaseHeldHit(*request);
  restoring_.push_back(std::move(candidate));
  return std::nullopt;
}

// If not, it asks for them. One choice of a party does so at a time, as the others then have a hit.
bool Scheduler::HasPixels(Request& request, int cached) {
  const std::vector<uint32_t> missing = request.tiles.Missing(cached);
  if (missing.empty()) return true;
  const auto has_asked = [&](const std::shared_ptr<Request>& other) {
    return other->party == request.party && other->tiles.awaits_pixels();
  };
  if (std::ranges::any_of(waiting_, has_asked)) return false;
  request.tiles.Await(missing);
  AddOutput(request.submit).mutable_wanted_tiles()->Add(missing.begin(), missing.end());
  return false;
}

void Scheduler::ReleaseHeldHit(const Request& request) {
  std::erase_if(restoring_, [&](const Candidate& held) { return held.request.get() == &request; });
}

// Whether `span` may take the request's hit past its present length.
bool Scheduler::ComputesPrefixOf(const PlannedSpan& span, const Request& request,
                                 int cached) const {
  const Tokens tokens = request.Skippable();
  const int unit = cache_.alignment();
  const int length = std::max(RoundDown(span.start + unit - 1, unit), cached + unit);
  if (length > std::min({span.end, span.request->num_known(), static_cast<int>(tokens.size())}))
    return false;
  const auto salts_of = [&](const Request& one) {
    return std::ranges::subrange(one.salts.begin(), one.salts.lower_bound(length / kPageTokens));
  };
  if (!std::ranges::equal(salts_of(*span.request), salts_of(request))) return false;
  const Tokens ours = tokens.first(length);
  const Tokens theirs = Tokens(span.request->tokens).first(length);
  // Prompts with a long common start differ at the end.
  return std::equal(ours.rbegin(), ours.rend(), theirs.rbegin());
}

// Its first span must follow, with its setup.
Scheduler::RunningRequest& Scheduler::Admit(Candidate candidate) {
  Request& request = *candidate.request;
  const int cached = candidate.cache->hit_length();
  std::erase(waiting_, candidate.request);
  ReleaseHeldHit(request);
  CountPass(request);
  running_.push_back({.request = std::move(candidate.request),
                      .slot = slots_.Allocate(),
                      .cache = std::move(candidate.cache),
                      .computed = cached,
                      .prefill_tokens = std::max(request.prompt_length - cached, 0)});
  ++request.party->running;
  request.uncached.reset();
  request.restored = false;
  if (!request.cached_tokens) request.cached_tokens = std::min(cached, request.prompt_length);
  EvictExcess();  // First, so that the pools do not grow beside what is about to go.
  running_.back().cache->Start();
  return running_.back();
}

// A party that runs is having its turn.
void Scheduler::CountPass(const Request& admitted) {
  Request* oldest = nullptr;
  const auto consider = [&](Request& request) {
    if (!request.overdue && request.arrival < (oldest != nullptr ? *oldest : admitted).arrival)
      oldest = &request;
  };
  for (const std::shared_ptr<Request>& request : waiting_) {
    if (request->party->running == 0) consider(*request);
  }
  for (const RunningRequest& running : running_) {
    if (!running.prefilled) consider(*running.request);
  }
  if (oldest == nullptr) return;
  if (oldest->arrival != passes_.arrival) passes_ = {.arrival = oldest->arrival};
  oldest->overdue = ++passes_.count >= kMostPasses;
}

}  // namespace sluice
