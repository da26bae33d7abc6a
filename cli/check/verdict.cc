#include "cli/check/verdict.h"

#include <glog/logging.h>

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

#include "cli/check/assumed_gpu.h"
#include "common/error.h"
#include "common/json.h"  // Before config.h, or the lint takes Boost's names for ours.
#include "engine/loading/planned_model.h"
#include "engine/parallel/peer_groups.h"
#include "supervisor/processes/ranks.h"

namespace sluice {
namespace {

constexpr int kMostGibibytes = 4096;  // Of RAM that is worth naming.

// The system and the desktop keep the rest.
uint64_t FreeOf(uint64_t ram) { return ram / 10 * 9; }

uint64_t BytesBeyond(const ExpertPlan& experts, int count) {
  return experts.records.BytesOfFirst(experts.num_experts) -
         experts.records.BytesOfFirst(std::min(count, experts.num_experts));
}

// Over the stages that cache experts.
uint64_t SumOf(std::span<const DevicePlan> stages,
               const std::function<uint64_t(const ExpertPlan&)>& amount) {
  uint64_t sum = 0;
  for (const DevicePlan& stage : stages)
    sum += stage.plan.experts ? amount(*stage.plan.experts) : 0;
  return sum;
}

uint64_t BytesOnDisk(std::span<const DevicePlan> stages) {
  return SumOf(stages, [](const ExpertPlan& plan) { return BytesBeyond(plan, plan.on_host); });
}

// Planning a rank takes seconds, so one stands in for those of its stage that have the same device.
std::vector<int> StandIns(const PlanRequest& request) {
  const proto::ParallelOptions& parallel = request.options.parallel();
  const bool has_real_gpus = request.gpu_bytes.empty() && request.options.device() != "cpu";
  const bool are_alike =
      !has_real_gpus && request.gpu_bytes.size() <= 1 && parallel.gpu_memories().empty();
  const int ranks = static_cast<int>(std::max(parallel.size(), 1U));
  const int run = are_alike && !parallel.automatic()
                      ? ranks / static_cast<int>(std::max(parallel.stages(), 1U))
                      : 1;
  std::vector<int> stand_ins(ranks);
  for (int rank = 0; rank < ranks; ++rank) stand_ins[rank] = rank / run * run;
  return stand_ins;
}

// The plans that are only tried would repeat the warnings of the real one.
class QuietLog {
 public:
  QuietLog() = default;
  QuietLog(const QuietLog&) = delete;
  QuietLog& operator=(const QuietLog&) = delete;
  ~QuietLog() { FLAGS_minloglevel = level_; }

 private:
  int level_ = std::exchange(FLAGS_minloglevel, google::GLOG_ERROR);
};

bool HoldsAllExperts(const PlanRequest& request) try {
  return BytesOnDisk(MakePlans(request)) == 0;
} catch (const Error&) {
  return false;
}

// What keeps every expert off the disk. It is found by planning again, as the plan alone knows what
// else takes host memory.
std::string DescribeCure(PlanRequest request) {
  const QuietLog quiet;
  const bool is_capped = request.options.has_host_memory();
  request.options.clear_host_memory();
  if (is_capped && HoldsAllExperts(request)) return "a higher --host-memory would cure it";
  const auto sizes = std::views::iota(1, kMostGibibytes + 1);
  const int least = *std::ranges::partition_point(sizes, [&](int gibibytes) {
    request.ram_bytes = static_cast<uint64_t>(gibibytes) << 30;
    return gibibytes < kMostGibibytes && !HoldsAllExperts(request);
  });
  if (least == kMostGibibytes) return "it needs more RAM";
  return fmt::format("{} GiB of RAM would cure it{}", least,
                     is_capped ? ", without --host-memory" : "");
}

}  // namespace

std::vector<DevicePlan> MakePlans(const PlanRequest& request) {
  std::optional<MemoryInfo> host;
  if (request.ram_bytes) host = {*request.ram_bytes, FreeOf(*request.ram_bytes)};
  const auto& listed = request.options.parallel().gpus();
  const std::vector<uint32_t> gpus(listed.begin(), listed.end());
  const std::vector<uint64_t>& sizes = request.gpu_bytes;
  const std::vector<int> stand_ins = StandIns(request);
  std::vector<std::optional<DevicePlan>> by_rank(stand_ins.size());
  RunRanksAsThreads(stand_ins, [&](Peers& peers) {
    const size_t place = peers.rank() % gpus.size();
    const PlannedModel model(
        request.folder, OptionsOfRank(request.options, gpus, place), &peers,
        {sizes.empty() ? nullptr : AssumeGpu(sizes[place % sizes.size()]), host, /*links=*/true});
    const Backend& device = model.backend();
    if (!model.leads_stage()) return;
    by_rank[peers.rank()] = DevicePlan{
        model.plan(), device.is_host() && host ? *host : device.Memory(), device.is_host()};
  });
  std::vector<DevicePlan> stages;
  for (std::optional<DevicePlan>& plan : by_rank) {
    if (plan) stages.push_back(std::move(*plan));
  }
  return stages;
}

std::string Judge(const PlanRequest& request, std::span<const DevicePlan> stages) {
  const MemoryPlan& plan = stages.front().plan;
  const proto::EngineOptions& options = request.options;
  const uint32_t context = plan.limits.max_context();
  if (context < options.max_model_len()) {
    throw Error("--max-model-len is {}, but the KV cache holds {} tokens: lower it, or {}",
                options.max_model_len(), context,
                options.kv_cache_tokens() > 0 ? "raise --kv-cache-tokens"
                : options.fp8_kv_cache()      ? "take a smaller model"
                                              : "double them with --kv-cache-dtype fp8");
  }
  if (const uint64_t on_disk = BytesOnDisk(stages); on_disk > 0) {
    const uint64_t left = SumOf(stages, [](const ExpertPlan& experts) {
      return BytesBeyond(experts, experts.on_host + experts.start_slots);
    });
    const std::string cure = DescribeCure(request);
    if (left > 0)
      return fmt::format("very slow: {} of experts are left on disk; {}", FormatBytes(left), cure);
    return fmt::format(
        "slow at times: {} of experts are read from disk whenever they lose their slots; {}",
        FormatBytes(on_disk), cure);
  }
  const bool is_on_cpu = stages.front().is_on_cpu;
  const char* gpus = plan.limits.ranks_size() > 1 ? "GPUs" : "GPU";
  std::string place = is_on_cpu ? "runs on the CPU" : fmt::format("fits on the {}", gpus);
  if (const uint64_t experts = SumOf(stages, &ExpertPlan::num_experts); experts > 0 && !is_on_cpu) {
    place = fmt::format(
        "offloaded: {}% of the experts are on the {} at most, and {} of RAM holds them all",
        100 * SumOf(stages, &ExpertPlan::start_slots) / experts, gpus,
        FormatBytes(SumOf(stages, &ExpertPlan::host_bytes)));
  }
  return fmt::format("{}, with a context of {} tokens", place, context);
}

}  // namespace sluice
