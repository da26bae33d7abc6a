#include "frontend/cache/pools.h"

#include <algorithm>

#include "frontend/api_error.h"

namespace sluice::frontend::cache {
namespace {

// The first group of each retention has the API's name for it, unless another is called that.
std::string PublicName(const proto::ModelLimits& limits, const proto::CacheGroup& group) {
  const std::string_view usual = group.retention() == proto::CacheGroup::WINDOW        ? kWindow
                                 : group.retention() == proto::CacheGroup::CHECKPOINTS ? kStates
                                                                                       : kKv;
  const auto& groups = limits.cache_groups();
  const auto first = std::ranges::find(groups, group.retention(), &proto::CacheGroup::retention);
  const bool taken = std::ranges::count(groups, usual, &proto::CacheGroup::name) > 0;
  return &*first == &group && !taken ? std::string(usual) : group.name();
}

}  // namespace

std::vector<Pool> ListPools(const proto::ServerStatus& status) {
  std::vector<Pool> pools;
  for (int index = 0; index < status.limits().cache_groups_size(); ++index) {
    const proto::CacheGroup& group = status.limits().cache_groups(index);
    const proto::PoolUse& use = status.load().pools(index);
    const bool holds_states = group.retention() == proto::CacheGroup::CHECKPOINTS;
    pools.push_back({.name = PublicName(status.limits(), group),
                     .unit = holds_states ? "states" : "tokens",
                     .size = use.size(),
                     .min = group.has_elasticity() ? 0
                            : group.has_share()    ? group.share().least_blocks()
                                                   : group.num_blocks(),
                     .max = group.num_blocks(),
                     .step = std::max(group.elasticity().step_blocks(), 1U),
                     .units_per_block = holds_states ? 1 : group.tokens_per_block(),
                     .bytes_per_block = group.bytes_per_block(),
                     .group = static_cast<uint32_t>(index),
                     .running = use.running(),
                     .idle = use.idle(),
                     .host_size = group.host_blocks(),
                     .on_host = use.on_host(),
                     .settable = group.has_elasticity()});
  }
  if (!status.load().has_experts()) return pools;
  const proto::ExpertReport& experts = status.load().experts();
  pools.push_back({.name = std::string(kExperts),
                   .unit = "experts",
                   .size = experts.slots(),
                   .min = experts.min_slots(),
                   .max = experts.max_slots(),
                   .bytes_per_block = experts.expert_bytes()});
  return pools;
}

std::optional<Pool> FindPool(const proto::ServerStatus& status, std::string_view name) {
  for (Pool& pool : ListPools(status)) {
    if (pool.name == name) return std::move(pool);
  }
  return std::nullopt;
}

uint64_t CacheBytesOfRank(const proto::ServerStatus& status, int rank) {
  uint64_t bytes = 0;
  for (int group = 0; const uint64_t of_block : status.limits().ranks(rank).bytes_per_block())
    bytes += of_block * status.load().pools(group++).size();
  return bytes;
}

const proto::ExpertReport* ExpertsOfRank(const proto::ServerStatus& status, int rank) {
  const proto::SchedulerLoad& load = status.load();
  const proto::ExpertReport& experts =
      rank < load.rank_experts_size() ? load.rank_experts(rank) : load.experts();
  return experts.num_experts() > 0 ? &experts : nullptr;
}

bool HasPools(const proto::ServerStatus& status) {
  const bool ready = std::ranges::any_of(status.workers(), [](const proto::WorkerStatus& worker) {
    return worker.role() == proto::ROLE_SCHEDULER && worker.index() == 0 && worker.ready();
  });
  return ready && status.load().pools_size() == status.limits().cache_groups_size();
}

void RequireRank(const proto::ServerStatus& status) {
  if (status.residence().order().sleep()) {
    throw ApiError(503, "not_ready", "the server is sleeping: a request for a model wakes it");
  }
  if (!HasPools(status)) {
    throw ApiError(503, "not_ready",
                   "the model is still loading: try again once GET /health answers 200");
  }
}

}  // namespace sluice::frontend::cache
