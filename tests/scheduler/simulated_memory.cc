#include "tests/scheduler/simulated_memory.h"

#include <algorithm>
#include <stdexcept>

#include "scheduler/page.h"

namespace sluice {

void Require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

void SimulatedMemory::Pool::Resize(uint32_t size) {
  const uint32_t step = group.elasticity().step_blocks();
  Require(size == group.num_blocks() || (step > 0 && size < group.num_blocks() && size % step == 0),
          "a pool's size is num_blocks, or whole steps below it");
  blocks.resize(size, std::vector(kPageTokens, kGarbage));
}

std::vector<SimulatedValue>& SimulatedMemory::Pool::Block(int32_t id) {
  Require(id >= 0 && id < std::ssize(blocks), "a block that is used has memory");
  return blocks[id];
}

SimulatedMemory::SimulatedMemory(const proto::ModelLimits& limits) {
  for (const proto::CacheGroup& group : limits.cache_groups()) {
    pools_.push_back({.group = group});
    pools_.back().Resize(group.has_elasticity() ? 0 : group.num_blocks());
  }
}

void SimulatedMemory::MoveAndResize(const proto::StepPlan& plan) {
  for (const proto::Move& move : plan.moves()) {
    Pool& pool = pools_.at(move.group());
    pool.Block(move.to()) = pool.Block(move.from());
    ++num_moves_;
  }
  if (plan.pool_sizes().empty()) return;
  Require(plan.pool_sizes_size() == std::ssize(pools_), "every group has a size");
  for (int index = 0; index < plan.pool_sizes_size(); ++index) {
    if (plan.pool_sizes(index) < pools_[index].blocks.size()) ++num_shrinks_;
    pools_[index].Resize(plan.pool_sizes(index));
  }
}

SimulatedValue& SimulatedMemory::At(proto::CacheGroup::Retention group, int32_t block, int token) {
  const auto pool = std::ranges::find_if(
      pools_, [&](const Pool& candidate) { return candidate.group.retention() == group; });
  Require(pool != pools_.end(), "the model has the group");
  return pool->Block(block)[token];
}

}  // namespace sluice
