#include "frontend/cache/pools.h"

#include <algorithm>

#include "frontend/api_error.h"

namespace sluice::frontend::cache {
namespace {

std::optional<Pool> FindGroup(const proto::ServerStatus& status,
                              proto::CacheGroup::Retention retention) {
  for (int index = 0; index < status.limits().cache_groups_size(); ++index) {
    const proto::CacheGroup& group = status.limits().cache_groups(index);
    if (group.retention() != retention) continue;
    const proto::PoolUse& use = status.load().pools(index);
    const bool holds_states = retention == proto::CacheGroup::CHECKPOINTS;
    return Pool{.size = use.size(),
                .min = group.has_elasticity() ? 0 : group.num_blocks(),
                .max = group.num_blocks(),
                .step = std::max(group.elasticity().step_blocks(), 1U),
                .units_per_block = holds_states ? 1 : group.tokens_per_block(),
                .bytes_per_block = group.bytes_per_block(),
                .group = static_cast<uint32_t>(index),
                .running = use.running(),
                .idle = use.idle()};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Pool> FindPool(const proto::ServerStatus& status, PoolKind kind) {
  if (kind == PoolKind::kKv) return FindGroup(status, proto::CacheGroup::EVERYTHING);
  if (kind == PoolKind::kWindow) return FindGroup(status, proto::CacheGroup::WINDOW);
  if (kind == PoolKind::kStates) return FindGroup(status, proto::CacheGroup::CHECKPOINTS);
  if (!status.load().has_experts()) return std::nullopt;
  const proto::ExpertReport& experts = status.load().experts();
  return Pool{.size = experts.slots(),
              .min = experts.min_slots(),
              .max = experts.max_slots(),
              .bytes_per_block = experts.expert_bytes()};
}

bool HasPools(const proto::ServerStatus& status) {
  const bool ready = std::ranges::any_of(status.workers(), [](const proto::WorkerStatus& worker) {
    return worker.role() == proto::ROLE_SCHEDULER && worker.index() == 0 && worker.ready();
  });
  return ready && status.load().pools_size() == status.limits().cache_groups_size();
}

void RequireRank(const proto::ServerStatus& status) {
  if (!HasPools(status)) {
    throw ApiError(503, "not_ready",
                   "the model is still loading: try again once GET /health answers 200");
  }
}

}  // namespace sluice::frontend::cache
