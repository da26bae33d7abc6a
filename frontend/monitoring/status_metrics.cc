#include "frontend/monitoring/status_metrics.h"

#include <prometheus/metric_family.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "common/build_id.h"
#include "frontend/cache/pools.h"
#include "frontend/cache/reports.h"

namespace sluice::frontend::monitoring {
namespace {

using Families = std::vector<prometheus::MetricFamily>;

// A name that ends in _total is a counter's, and any other a gauge's.
void Add(Families& families, std::string_view name, const char* help, double value,
         std::vector<prometheus::ClientMetric::Label> labels = {}) {
  auto family = std::ranges::find(families, name, &prometheus::MetricFamily::name);
  if (family == families.end()) {
    using enum prometheus::MetricType;
    family = families.insert(
        family, {std::string(name), help, name.ends_with("_total") ? Counter : Gauge, {}});
  }
  prometheus::ClientMetric& metric = family->metric.emplace_back();
  metric.label = std::move(labels);
  metric.counter.value = metric.gauge.value = value;
}

void AddServer(Families& out, const Service& service) {
  const proto::ServerStatus& status = service.status;
  Add(out, "sluice_info", "The build and the served model.", 1,
      {{"build", std::string(BuildId())}, {"model", service.model_name()}});
  Add(out, "sluice_ready", "1 while /health/ready is 200.", service.is_available() ? 1 : 0);
  for (const proto::WorkerStatus& worker : status.workers()) {
    Add(out, "sluice_worker_restarts_total", "Deaths of a worker.",
        worker.incarnation() - worker.switches(),
        {{"role", RoleName(worker.role())}, {"index", std::to_string(worker.index())}});
  }
  const RequestTable& requests = service.requests;
  Add(out, "sluice_requests_open", "Choices that count against the limit.", requests.size());
  Add(out, "sluice_requests_limit", "--max-open-requests.", service.options.max_open_requests());
  Add(out, "sluice_requests_held", "Choices that wait for a restart or a model.",
      requests.num_held());
  Add(out, "sluice_interruptions_total", "Choices that a worker's death cut, and that were kept.",
      requests.num_interruptions());
}

void AddScheduler(Families& out, const proto::ServerStatus& status) {
  const proto::SchedulerLoad& load = status.load();
  Add(out, "sluice_requests_running", "Choices in the scheduler's batch.", load.running());
  Add(out, "sluice_requests_waiting", "Choices in the scheduler's queue.", load.waiting());
  Add(out, "sluice_preemptions_total", "Choices put back for lack of memory.", load.preemptions());
  const auto drafts = cache::OfAllDrafters(load.speculation());
  Add(out, "sluice_speculation_rounds_total", "Steps in which a choice had drafts.",
      drafts.rounds());
  Add(out, "sluice_speculation_drafted_tokens_total", "Drafts that were checked.",
      drafts.drafted());
  Add(out, "sluice_speculation_accepted_tokens_total", "Drafts that were right.",
      drafts.accepted());
  Add(out, "sluice_host_cache_restored_tokens_total", "Tokens that came back from the host cache.",
      load.restored_tokens());
  Add(out, "sluice_encoded_image_tokens_total", "Tokens of images that the vision tower has made.",
      load.encoded_image_tokens());
  for (const cache::Pool& pool : cache::ListPools(status)) {
    if (pool.name == cache::kExperts) continue;
    const auto add = [&](const char* metric, const char* help, double value) {
      Add(out, metric, help, value, {{"pool", pool.name}});
    };
    add("sluice_cache_blocks", "Blocks that have memory.", pool.size);
    add("sluice_cache_max_blocks", "The most blocks that the pool can have.", pool.max);
    add("sluice_cache_running_blocks", "Blocks that requests hold.", pool.running);
    add("sluice_cache_idle_blocks", "Blocks that only the prefix cache holds.", pool.idle);
    add("sluice_cache_block_bytes", "The size of a block.", pool.bytes_per_block);
    add("sluice_host_cache_blocks", "Blocks that the host cache has room for.", pool.host_size);
    add("sluice_host_cache_used_blocks", "Blocks that the host cache holds.", pool.on_host);
  }
}

void AddExperts(Families& out, const proto::ExpertReport& experts) {
  Add(out, "sluice_experts", "Experts of all layers.", experts.num_experts());
  Add(out, "sluice_expert_slots", "Experts that the device has room for.", experts.slots());
  for (const auto& [outcome, count] : {std::pair{"hit", experts.hits()},
                                       {"fetch", experts.fetches()},
                                       {"cpu", experts.computed_on_cpu()}}) {
    Add(out, "sluice_expert_uses_total", "Chosen experts, once in a step.", count,
        {{"outcome", outcome}});
  }
  Add(out, "sluice_expert_fetched_bytes_total", "Copied to the device.", experts.bytes_fetched());
  Add(out, "sluice_discarded_steps_total", "Steps whose results were thrown away.",
      experts.discarded_steps());
}

void AddRank(Families& out, const proto::ServerStatus& status, int index) {
  const proto::RankPart& part = status.limits().ranks(index);
  const prometheus::ClientMetric::Label rank{"rank", std::to_string(index)};
  Add(out, "sluice_rank_layers", "The layers of a rank's stage.", part.num_layers(),
      {rank, {"stage", std::to_string(part.stage())}, {"device", part.device()}});
  const proto::MemoryUse& memory = part.memory();
  for (const auto& [use, bytes] : {std::pair{"budget", memory.budget()},
                                   {"weights", memory.weights()},
                                   {"workspace", memory.workspace()},
                                   {"caches", cache::CacheBytesOfRank(status, index)}}) {
    Add(out, "sluice_rank_memory_bytes", "A rank's memory on its device.", bytes,
        {rank, {"use", use}});
  }
  const proto::ExpertReport* experts = cache::ExpertsOfRank(status, index);
  if (experts == nullptr) return;
  Add(out, "sluice_rank_expert_slots", "Experts that a rank's device has room for.",
      experts->slots(), {rank});
  for (const auto& [outcome, count] : {std::pair{"hit", experts->hits()},
                                       {"fetch", experts->fetches()},
                                       {"cpu", experts->computed_on_cpu()}}) {
    Add(out, "sluice_rank_expert_uses_total", "A rank's chosen experts, once in a step.", count,
        {rank, {"outcome", outcome}});
  }
}

}  // namespace

const char* RoleName(proto::Role role) {
  if (role == proto::ROLE_FRONTEND) return "frontend";
  return role == proto::ROLE_TOKENIZER ? "tokenizer" : "scheduler";
}

Families StatusMetrics(const Service& service) {
  Families families;
  AddServer(families, service);
  if (!cache::HasPools(service.status)) return families;
  AddScheduler(families, service.status);
  if (service.status.load().has_experts()) AddExperts(families, service.status.load().experts());
  for (int rank = 0; rank < service.status.limits().ranks_size(); ++rank)
    AddRank(families, service.status, rank);
  return families;
}

}  // namespace sluice::frontend::monitoring
