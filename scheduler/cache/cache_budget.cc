#include "scheduler/cache/cache_budget.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

namespace sluice {

CacheBudget::CacheBudget(const PrefixCache& cache) : cache_(cache) {
  for (size_t group = 0; group < cache.groups().size(); ++group) {
    if (!spec(group).has_share()) continue;
    members_.push_back(group);
    bytes_ += BytesOf(group, static_cast<int>(spec(group).share().blocks()));
  }
}

int64_t CacheBudget::BytesOf(size_t group, int blocks) const {
  const uint64_t price = spec(group).share().price();
  return blocks * static_cast<int64_t>(price > 0 ? price : spec(group).bytes_per_block());
}

CacheBudget::Blocks CacheBudget::AtLeastTheLeast(Blocks blocks) const {
  for (const size_t group : members_)
    blocks[group] = std::max(blocks[group], static_cast<int>(spec(group).share().least_blocks()));
  return blocks;
}

int64_t CacheBudget::LeftBy(const Blocks& blocks) const {
  int64_t left = bytes_;
  for (const size_t group : members_) left -= BytesOf(group, blocks[group]);
  return left;
}

bool CacheBudget::Covers(const Blocks& blocks) const {
  const auto within = [&](size_t group) {
    return std::cmp_less_equal(blocks[group], spec(group).num_blocks());
  };
  return std::ranges::all_of(members_, within) && LeftBy(AtLeastTheLeast(blocks)) >= 0;
}

bool CacheBudget::Approach(Blocks& blocks, const Blocks& goals) const {
  Blocks ends = blocks;
  for (const size_t group : members_)
    ends[group] =
        std::clamp(goals[group], blocks[group], static_cast<int>(spec(group).num_blocks()));
  const int64_t left = LeftBy(blocks);
  const int64_t cost = left - LeftBy(ends);
  if (cost <= left) {
    blocks = ends;
    return true;
  }
  const double part = static_cast<double>(left) / static_cast<double>(cost + 1);
  for (const size_t group : members_)
    blocks[group] += static_cast<int>(part * (ends[group] - blocks[group]));
  return false;
}

void CacheBudget::Raise(size_t group, int goal, const Blocks& kept, Blocks& capacities) const {
  const int more = std::min(goal, static_cast<int>(spec(group).num_blocks())) - capacities[group];
  if (more <= 0) return;
  for (const size_t other : members_) {
    const int64_t lacking = BytesOf(group, more) - LeftBy(capacities);
    if (other == group || lacking <= 0 || capacities[other] <= kept[other]) continue;
    capacities[other] -= static_cast<int>(
        std::min<int64_t>(capacities[other] - kept[other], (lacking - 1) / BytesOf(other, 1) + 1));
  }
  capacities[group] +=
      static_cast<int>(std::min<int64_t>(more, LeftBy(capacities) / BytesOf(group, 1)));
}

// A trade makes the device wait. So a group takes a step more than it wants, and when memory is
// short, it does not trade for less than a step.
void CacheBudget::Divide(const Blocks& needed, const Blocks& pinned, const Blocks& wanted) {
  Blocks firm = AtLeastTheLeast(needed);
  Approach(firm, pinned);
  Blocks targets = firm;
  const bool has_plenty = Approach(targets, wanted);

  Blocks capacities;
  for (const auto& group : cache_.groups()) capacities.push_back(group->pool().capacity());
  Blocks ample = targets;
  Blocks at_home = targets;
  for (const size_t group : members_) {
    ample[group] += static_cast<int>(spec(group).share().step_blocks());
    at_home[group] = std::max(ample[group], static_cast<int>(spec(group).share().blocks()));
  }
  for (const size_t group : members_) {
    const int has = capacities[group];
    const int step = ample[group] - targets[group];
    if (has < firm[group] || has + (has_plenty ? 1 : step) <= targets[group]) {
      Raise(group, ample[group], at_home, capacities);
      Raise(group, ample[group], ample, capacities);
      Raise(group, targets[group], targets, capacities);
    } else if (cache_.groups()[group]->pool().num_free() == 0) {
      // One that is full of idle blocks takes back what it has lent.
      Blocks tried = capacities;
      const int goal = std::min(has + step, static_cast<int>(spec(group).share().blocks()));
      Raise(group, goal, at_home, tried);
      if (tried[group] >= goal) capacities = tried;
    }
  }
  for (const size_t index : members_) {
    CacheGroup& group = *cache_.groups()[index];
    CHECK_GE(capacities[index], needed[index]);
    group.EvictIdle(capacities[index] - group.num_held());
    group.pool().set_capacity(capacities[index]);
  }
}

}  // namespace sluice
