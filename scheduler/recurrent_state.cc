#include "scheduler/recurrent_state.h"

#include <algorithm>
#include <ranges>

namespace sluice {
namespace {

constexpr int32_t kZeroState = -1;
// Enough to resume before the last message or the one before it, as when either is edited.
constexpr int kLatestBoundaries = 3;

}  // namespace

std::vector<int> RecurrentState::ChooseCheckpoints(const Request& request, int kv_length) {
  // The same prompt, sent again, has to compute its last token.
  const int64_t last_usable = request.prompt_length - 1;
  std::vector<int> positions;
  const auto add = [&](int64_t tokens) {
    const int position = RoundDownToPage(static_cast<int>(std::min(tokens, last_usable)));
    if (position > 0 && std::ranges::count(positions, position) == 0) positions.push_back(position);
  };
  const auto& boundaries = request.submit.boundaries();
  add(last_usable);
  if (!boundaries.empty()) add(boundaries[0]);  // The system prompt's end.
  add(kv_length);                               // A branch point that no boundary foretold.
  for (int i = 1; i <= std::min(kLatestBoundaries, boundaries.size()); ++i) {
    add(boundaries[boundaries.size() - i]);
  }
  return positions;
}

RecurrentState::RecurrentState(PrefixCache& cache, PrefixCache::Lease& lease,
                               std::vector<int> wanted)
    : cache_(&cache),
      wanted_(std::move(wanted)),
      resumed_at_(lease.length()),
      latest_(resumed_at_ > 0 ? lease.ReadCheckpoint() : kZeroState),
      working_(cache.AllocateState()) {
  RefreshWanted(lease);
}

void RecurrentState::PlanSegments(const Request& request, int end, int reserved_states,
                                  PrefixCache::Lease& lease, proto::Span& span) {
  int position = static_cast<int>(span.position());
  const auto advance_to = [&](int target) {
    proto::Segment& segment = *span.add_segments();
    segment.set_length(target - position);
    segment.set_from_state(latest_);
    segment.set_to_state(working_.id());
    latest_ = working_.id();
    position = target;
  };
  for (const int cut : ChooseCuts(request, position, end, reserved_states, lease)) {
    if (cut > position) advance_to(cut);
    unpublished_.emplace_back(cut, std::exchange(working_, cache_->AllocateState()));
  }
  advance_to(end);
}

std::vector<int> RecurrentState::ChooseCuts(const Request& request, int start, int end,
                                            int reserved_states, PrefixCache::Lease& lease) {
  std::vector<int> cuts;
  const auto can_cut = [&](int position) {
    return position >= start && position < end && position > resumed_at_ &&
           cache_->available_states() - static_cast<int>(cuts.size()) > reserved_states;
  };
  for (const int position : wanted_) {
    if (can_cut(position)) cuts.push_back(position);
  }
  // The reply's checkpoint only rolls over committed tokens, so a step that is discarded after a
  // stop cannot take it past the reply's end. The old one goes first, for its block to be reused.
  const int last_page = RoundDownToPage(request.length() - 1);
  if (last_page >= request.prompt_length && last_page <= request.num_known() &&
      can_cut(last_page)) {
    if (rolling_ > 0) lease.WithdrawCheckpoint(rolling_);
    rolling_ = last_page;
    cuts.push_back(last_page);
  }
  std::ranges::sort(cuts);
  return cuts;
}

void RecurrentState::Publish(PrefixCache::Lease& lease) {
  for (auto& [position, state] : unpublished_) lease.SaveCheckpoint(position, std::move(state));
  unpublished_.clear();
}

void RecurrentState::Retire(int computed, PrefixCache::Lease& lease) && {
  if (computed == lease.length()) {
    if (rolling_ > 0) lease.WithdrawCheckpoint(rolling_);
    lease.SaveCheckpoint(computed, std::move(working_));
  }
  // The next turn comes now, however long the reply took.
  RefreshWanted(lease);
}

void RecurrentState::RefreshWanted(PrefixCache::Lease& lease) const {
  // The likeliest is refreshed last, and so evicted last.
  for (const int position : std::views::reverse(wanted_)) {
    if (position <= lease.length()) lease.RefreshCheckpoint(position);
  }
}

}  // namespace sluice
