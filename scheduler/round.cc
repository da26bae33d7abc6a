// The scheduler's part in a round of speculation. docs/speculation.md has the whole of it.
#include <algorithm>

#include "scheduler/scheduler.h"

namespace sluice {

// A round is all decodes, so prompts come first.
bool Scheduler::PlanRound(Step& step) {
  if (!speculator_.enabled() || (is_pipeline() && !PipelineAllowsRound())) return false;
  if (!waiting_.empty() && slots_.num_free() > 0 && !next_lacks_blocks_) return false;
  std::vector<RunningRequest*> members;
  std::vector<Decode> decodes;
  for (RunningRequest& running : running_) {
    Request& request = *running.request;
    if (!running.prefilled) return false;
    if (running.computed == request.max_computed() || request.awaits_mask()) continue;
    members.push_back(&running);
    decodes.push_back({.history = &request.drafting,
                       .tokens = request.tokens,
                       .unseen = request.samples_in_flight,
                       .room = request.max_computed() - running.computed - 1});
  }
  if (members.empty() || !cache_.HasRoomForRound(static_cast<int>(members.size()))) return false;
  std::optional<std::vector<Drafts>> drafts = speculator_.Choose(decodes);
  if (!drafts) return false;
  step.plan.set_round(true);
  for (size_t i = 0; i < members.size(); ++i)
    AddRoundSpan(*members[i], std::move((*drafts)[i]), step);
  return true;
}

// The request's `computed` stays where it is until the round is committed.
void Scheduler::AddRoundSpan(RunningRequest& running, Drafts drafts, Step& step) {
  Request& request = *running.request;
  const int start = running.computed;
  const int length = 1 + drafts.size();
  proto::Span& span = *step.plan.add_spans();
  span.set_slot(running.slot.id());
  span.set_position(start);
  span.set_rope_shift(request.tiles.RopeShift(start));
  span.set_sample(true);
  for (int i = 0; i < length && request.filter && !span.masked(); ++i)
    span.set_masked(request.filter->MayForbid(request.samples_in_flight + i));
  if (start < request.num_known()) span.add_token_ids(request.tokens[start]);
  span.mutable_draft_ids()->Add(drafts.looked_up.begin(), drafts.looked_up.end());
  span.set_model_drafts(drafts.from_model);
  running.cache->PlanRound(start + length, span);

  step.spans.push_back({.request = running.request,
                        .start = start,
                        .end = start + length,
                        .sample = true,
                        .masked = span.masked(),
                        .most_draws = length,
                        .running = &running,
                        .drafts = std::move(drafts)});
  ++request.spans_in_flight;
  ++request.samples_in_flight;
}

// The cache may have the pages at once, since nothing runs before the next plan's kept spans.
void Scheduler::Keep(const PlannedSpan& span, Tokens draws) {
  RunningRequest& running = *span.running;
  const auto length = static_cast<int>(draws.size());
  speculator_.NoteAccepted(span.request->drafting, span.drafts, length - 1);
  proto::Span& kept = *kept_.Add();
  kept.set_slot(running.slot.id());
  kept.set_position(span.start);
  kept.mutable_token_ids()->Add(draws.begin(), draws.end());
  running.computed = span.start + length;
  running.cache->PlanKept(running.computed, kept);
  running.cache->Publish(running.computed);
}

}  // namespace sluice
