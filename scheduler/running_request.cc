#include "scheduler/running_request.h"

#include <algorithm>
#include <utility>

namespace sluice {

void RunningRequest::PlanMemory(int end, int reserved_states, proto::Span& span) {
  const int32_t* ids = blocks.ids().data();
  span.mutable_blocks()->Add(ids, ids + PagesFor(end));
  if (state) state->PlanSegments(*request, end, reserved_states, blocks.lease(), span);
  if (window) window->PlanBlocks(end, blocks.lease(), span);
}

void RunningRequest::Publish() {
  blocks.Publish(Tokens(request->tokens).first(std::min(computed, request->num_known())));
  if (state) state->Publish(blocks.lease());
  if (window) window->Publish(blocks.lease());
}

void RunningRequest::FollowMoves() {
  blocks.FollowMoves();
  if (state) state->FollowMoves();
}

void RunningRequest::Retire() {
  Publish();
  if (state) std::move(*state).Retire(*request, computed, blocks.lease());
  // A stop string arrives as a cancellation, and the reply then ended some tokens ago.
  if (window) std::move(*window).Retire(request->cancelled, blocks.lease());
}

// The working state is void, and must not displace the reply's checkpoint.
void RunningRequest::Abandon() {
  if (window) std::move(*window).Retire(true, blocks.lease());
}

}  // namespace sluice
