#include "rank/stage_experts.h"

#include <algorithm>

namespace sluice {

proto::ExpertReport SumOfStages(std::span<const proto::ExpertReport> stages) {
  proto::ExpertReport sum;
  uint64_t bytes = 0;
  for (const proto::ExpertReport& stage : stages) {
    if (stage.num_experts() == 0) continue;
    bytes += stage.num_experts() * stage.expert_bytes();
    sum.set_strategy(stage.strategy());
    sum.set_num_experts(sum.num_experts() + stage.num_experts());
    sum.set_pinned(sum.pinned() + stage.pinned());
    sum.set_unpinned(sum.unpinned() + stage.unpinned());
    sum.set_in_file(sum.in_file() + stage.in_file());
    sum.set_slots(sum.slots() + stage.slots());
    sum.set_min_slots(sum.min_slots() + stage.min_slots());
    sum.set_max_slots(sum.max_slots() + stage.max_slots());
    sum.set_hits(sum.hits() + stage.hits());
    sum.set_fetches(sum.fetches() + stage.fetches());
    sum.set_computed_on_cpu(sum.computed_on_cpu() + stage.computed_on_cpu());
    sum.set_bytes_fetched(sum.bytes_fetched() + stage.bytes_fetched());
    sum.set_fetch_seconds(std::max(sum.fetch_seconds(), stage.fetch_seconds()));
    sum.set_cpu_seconds(std::max(sum.cpu_seconds(), stage.cpu_seconds()));
    sum.set_discarded_steps(sum.discarded_steps() + stage.discarded_steps());
    sum.mutable_layer_hits()->MergeFrom(stage.layer_hits());
    sum.mutable_layer_misses()->MergeFrom(stage.layer_misses());
  }
  sum.set_expert_bytes(bytes / sum.num_experts());
  return sum;
}

std::vector<uint32_t> ShareSlots(std::span<const proto::ExpertReport> stages, uint32_t slots) {
  const proto::ExpertReport sum = SumOfStages(stages);
  uint64_t room = sum.max_slots() - std::min(sum.min_slots(), sum.max_slots());
  uint64_t left = std::min<uint64_t>(slots - std::min(sum.min_slots(), slots), room);
  std::vector<uint32_t> shares;
  for (const proto::ExpertReport& stage : stages) {
    const uint64_t own_room = stage.max_slots() - std::min(stage.min_slots(), stage.max_slots());
    const uint64_t more = room > 0 ? left * own_room / room : 0;
    shares.push_back(stage.min_slots() + more);
    left -= more;
    room -= own_room;
  }
  return shares;
}

}  // namespace sluice
