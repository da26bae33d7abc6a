#include "frontend/cache/reports.h"

#include "frontend/cache/pools.h"

namespace sluice::frontend::cache {
namespace {

// Null while there is nothing to divide by.
json::value Ratio(double part, double whole) {
  if (whole > 0) return part / whole;
  return nullptr;
}

const char* StrategyName(proto::MoeStrategy strategy) {
  if (strategy == proto::MOE_OFFLOAD) return "offload";
  if (strategy == proto::MOE_CPU) return "cpu";
  return strategy == proto::MOE_HYBRID ? "hybrid" : "fused";
}

json::array LayerStats(const proto::ExpertReport& experts) {
  json::array layers;
  for (int i = 0; i < experts.layer_hits_size(); ++i) {
    layers.push_back({{"hits", experts.layer_hits(i)}, {"misses", experts.layer_misses(i)}});
  }
  return layers;
}

json::object ExpertStats(const proto::ExpertReport& experts) {
  const uint64_t misses = experts.fetches() + experts.computed_on_cpu();
  return {{"strategy", StrategyName(experts.strategy())},
          {"hit_rate", Ratio(experts.hits(), experts.hits() + misses)},
          {"hits", experts.hits()},
          {"misses", misses},
          {"fetches", experts.fetches()},
          {"computed_on_cpu", experts.computed_on_cpu()},
          {"cpu_share", Ratio(experts.computed_on_cpu(), misses)},
          {"bytes_fetched", experts.bytes_fetched()},
          {"fetch_bytes_per_second", Ratio(experts.expert_bytes(), experts.fetch_seconds())},
          {"cpu_bytes_per_second", Ratio(experts.expert_bytes(), experts.cpu_seconds())},
          {"discarded_steps", experts.discarded_steps()},
          {"layers", LayerStats(experts)}};
}

json::object DraftStats(const proto::SpeculationCounts::OfDrafter& counts) {
  return {{"rounds", counts.rounds()},
          {"drafted", counts.drafted()},
          {"accepted", counts.accepted()},
          {"first_acceptance_rate", Ratio(counts.first_accepted(), counts.rounds())},
          {"tokens_per_round", Ratio(counts.rounds() + counts.accepted(), counts.rounds())}};
}

json::object SpeculationStats(const proto::ServerStatus& status) {
  const proto::SpeculationCounts& counts = status.load().speculation();
  const proto::Speculation& drafters = status.limits().speculation();
  json::object stats = DraftStats(OfAllDrafters(counts));
  stats["mtp"] = drafters.mtp() ? json::value(DraftStats(counts.mtp())) : nullptr;
  stats["lookup"] = drafters.lookup() ? json::value(DraftStats(counts.lookup())) : nullptr;
  return stats;
}

json::value HostCacheStats(const proto::ServerStatus& status) {
  uint64_t bytes = 0;
  uint64_t used = 0;
  for (const Pool& pool : ListPools(status)) {
    bytes += pool.host_size * pool.bytes_per_block;
    used += pool.on_host * pool.bytes_per_block;
  }
  if (bytes == 0) return nullptr;
  return json::object{
      {"bytes", bytes}, {"used_bytes", used}, {"restored_tokens", status.load().restored_tokens()}};
}

json::object MemoryJson(const proto::MemoryUse& memory) {
  return {{"total", memory.total()},
          {"budget", memory.budget()},
          {"weights", memory.weights()},
          {"workspace", memory.workspace()}};
}

// The pools' bytes are those of one rank of each stage, so these are too.
proto::MemoryUse MemoryOfStages(const proto::ModelLimits& limits) {
  proto::MemoryUse sum = limits.memory();
  for (int rank = 1; rank < limits.ranks_size(); ++rank) {
    if (limits.ranks(rank).stage() == limits.ranks(rank - 1).stage()) continue;
    const proto::MemoryUse& memory = limits.ranks(rank).memory();
    sum.set_total(sum.total() + memory.total());
    sum.set_budget(sum.budget() + memory.budget());
    sum.set_weights(sum.weights() + memory.weights());
    sum.set_workspace(sum.workspace() + memory.workspace());
  }
  return sum;
}

json::array RankStats(const proto::ServerStatus& status) {
  json::array ranks;
  for (int index = 0; index < status.limits().ranks_size(); ++index) {
    const proto::RankPart& part = status.limits().ranks(index);
    json::object memory = MemoryJson(part.memory());
    memory["caches"] = CacheBytesOfRank(status, index);
    json::object rank{{"device", part.device()},           {"stage", part.stage()},
                      {"first_layer", part.first_layer()}, {"layers", part.num_layers()},
                      {"memory", std::move(memory)},       {"experts", nullptr}};
    if (const proto::ExpertReport* experts = ExpertsOfRank(status, index)) {
      json::object stats = ExpertStats(*experts);
      stats["total"] = experts->num_experts();
      stats["slots"] = experts->slots();
      rank["experts"] = std::move(stats);
    }
    ranks.push_back(std::move(rank));
  }
  return ranks;
}

json::value PageUse(const std::optional<Pool>& pool) {
  if (!pool) return nullptr;
  return json::object{{"used_pages", pool->running},
                      {"total_pages", pool->size},
                      {"page_size", pool->units_per_block}};
}

json::value SlotUse(const std::optional<Pool>& pool) {
  if (!pool) return nullptr;
  return json::object{{"used_slots", pool->running}, {"total_slots", pool->size}};
}

// The pool's counts of blocks, each times `scale`.
json::object Amounts(const proto::ServerStatus& status, const Pool& pool, uint64_t scale) {
  json::object amounts{{"size", pool.size * scale},
                       {"min", pool.min * scale},
                       {"max", pool.max * scale},
                       {"step", pool.step * scale}};
  if (pool.name == kExperts) {
    const proto::ExpertReport& experts = status.load().experts();
    amounts["total"] = experts.num_experts() * scale;
    amounts["pinned"] = experts.pinned() * scale;
    amounts["unpinned"] = experts.unpinned() * scale;
    amounts["in_file"] = experts.in_file() * scale;
  } else {
    amounts["running"] = pool.running * scale;
    amounts["idle"] = pool.idle * scale;
  }
  return amounts;
}

json::object Describe(const proto::ServerStatus& status, const Pool& pool) {
  json::object described{{"unit", pool.unit}, {"elastic", pool.elastic()}};
  const json::object amounts = Amounts(status, pool, pool.units_per_block);
  described.insert(amounts.begin(), amounts.end());
  described["bytes"] = Amounts(status, pool, pool.bytes_per_block);
  return described;
}

// The sizes under FreeToken's names, where a pool that the model lacks is 0.
json::object Geometry(const proto::ServerStatus& status) {
  const auto find = [&](std::string_view name) {
    return FindPool(status, name).value_or(Pool{.units_per_block = 0});
  };
  return {{"num_pages", find(kKv).size},           {"page_size", find(kKv).units_per_block},
          {"num_swa_pages", find(kWindow).size},   {"swa_page_size", find(kWindow).units_per_block},
          {"num_mamba_slots", find(kStates).size}, {"moe_cache_size", find(kExperts).size}};
}

}  // namespace

proto::SpeculationCounts::OfDrafter OfAllDrafters(const proto::SpeculationCounts& counts) {
  proto::SpeculationCounts::OfDrafter all = counts.mtp();
  all.set_rounds(all.rounds() + counts.lookup().rounds());
  all.set_drafted(all.drafted() + counts.lookup().drafted());
  all.set_accepted(all.accepted() + counts.lookup().accepted());
  all.set_first_accepted(all.first_accepted() + counts.lookup().first_accepted());
  return all;
}

json::object StatsJson(const proto::ServerStatus& status, size_t open_requests) {
  const proto::SchedulerLoad& load = status.load();
  json::object stats;
  stats["requests"] = {{"active", open_requests},
                       {"running", load.running()},
                       {"waiting", load.waiting()},
                       {"preemptions", load.preemptions()}};
  stats["experts"] = nullptr;
  if (load.has_experts()) stats["experts"] = ExpertStats(load.experts());
  stats["speculation"] = SpeculationStats(status);
  stats["host_cache"] = HostCacheStats(status);
  stats["kv"] = PageUse(FindPool(status, kKv));
  stats["swa"] = PageUse(FindPool(status, kWindow));
  stats["mamba"] = SlotUse(FindPool(status, kStates));
  stats["ranks"] = RankStats(status);
  return stats;
}

json::object StatusJson(const proto::ServerStatus& status) {
  json::object report{{"state", status.draining() ? "stopping" : "serving"}};
  json::object& pools = report["pools"].emplace_object();
  for (const std::string_view name : {kKv, kWindow, kStates, kExperts}) pools[name] = nullptr;
  for (const Pool& pool : ListPools(status)) pools[pool.name] = Describe(status, pool);
  report["memory"] = MemoryJson(MemoryOfStages(status.limits()));
  report["geometry"] = Geometry(status);
  return report;
}

}  // namespace sluice::frontend::cache
