#include "engine/memory/host_plan.h"

#include <algorithm>
#include <numeric>

#include "common/error.h"

namespace sluice {
namespace {

// Left free on the host for the server's other needs, and for the system's.
constexpr size_t kHostReserve = size_t{2} << 30;
// Beside a GPU the experts also leave one part in this many. The driver's tables for pinned pages
// and the buffers of the CPU's experts grow with the model.
constexpr size_t kHostMarginDivisor = 16;
// Without a flag, the host cache may take one part in this many of the free host memory.
constexpr size_t kHostCacheDivisor = 4;
// On the CPU, room for so many experts to pass from their files, even if the budget takes all.
constexpr size_t kLeastHostExperts = 8;

size_t Minus(size_t a, size_t b) { return a - std::min(a, b); }

size_t RanksOnHost(const proto::EngineOptions& options) {
  return std::max(options.parallel().ranks_on_host(), 1U);
}

// A rank's part of what its host has.
struct Portion {
  size_t Of(size_t bytes) const { return static_cast<size_t>(static_cast<double>(bytes) / parts); }
  size_t WholeFor(size_t bytes) const {
    return static_cast<size_t>(static_cast<double>(bytes) * parts);
  }

  double parts;  // It is one of so many.
};

// Unequal stages share by their weights.
Portion PortionOf(const MemoryPlan& plan, const proto::EngineOptions& options,
                  Agreement agreement) {
  const size_t ranks = RanksOnHost(options);
  if (agreement.num_stages() == 1) return {static_cast<double>(ranks)};
  const size_t own =
      plan.weight_bytes +
      (plan.experts ? plan.experts->records.BytesOfFirst(plan.experts->num_experts) : 0);
  const std::vector<Agreement::Numbers> all = agreement.ByRank({own});
  const size_t first = agreement.rank() / ranks * ranks;
  size_t sum = 0;
  for (size_t rank = first; rank < first + ranks; ++rank) sum += all.at(rank).front();
  return {static_cast<double>(sum) / static_cast<double>(own)};
}

// Those that retain everything get twice the share of the others. If one would get no block, none
// gets any, and it returns what that one lacks.
std::string DivideHostCache(MemoryPlan& plan, size_t bytes, Portion portion, Agreement agreement) {
  const auto weight_of = [](const CacheLayout& layout) -> size_t {
    return layout.parts.empty()                                     ? 0
           : layout.kind.retention == proto::CacheGroup::EVERYTHING ? 2
                                                                    : 1;
  };
  const size_t weights = std::transform_reduce(plan.layouts.begin(), plan.layouts.end(), size_t{0},
                                               std::plus(), weight_of);
  proto::ModelLimits limits = plan.limits;
  size_t taken = 0;
  for (int index = 0; index < limits.cache_groups_size(); ++index) {
    const CacheLayout& layout = plan.layouts[index];
    proto::CacheGroup& group = *limits.mutable_cache_groups(index);
    const size_t own = layout.parts.empty()
                           ? SIZE_MAX
                           : bytes / weights * weight_of(layout) / layout.bytes_per_block();
    const size_t blocks = agreement.Least(own);
    if (blocks == 0) {
      const size_t needed = agreement.Most(
          own > 0 ? 0
                  : portion.WholeFor(weights * (layout.bytes_per_block() / weight_of(layout) + 1)));
      return fmt::format("this model's {} would need at least {}", LabelOf(group),
                         FormatBytes(needed));
    }
    group.set_host_blocks(blocks == SIZE_MAX ? group.num_blocks()
                                             : std::min<size_t>(blocks, INT32_MAX));
    taken += group.host_blocks() * layout.bytes_per_block();
  }
  plan.limits = limits;
  plan.host_cache_bytes = taken;
  return "";
}

// It comes before the experts.
void PlanGivenHostCache(MemoryPlan& plan, const DeviceFacts& device,
                        const proto::EngineOptions& options, Portion portion, Agreement agreement) {
  const std::string flag = fmt::format("--host-cache is {}", FormatBytes(options.host_cache()));
  agreement.Together([&] {
    if (options.has_host_memory() && options.host_cache() > options.host_memory())
      throw Error("{}, but must be a part of --host-memory", flag);
    if (options.host_cache() > device.available_on_host)
      throw Error("{}, but the host has only {} free", flag, FormatBytes(device.available_on_host));
  });
  const std::string lack =
      DivideHostCache(plan, portion.Of(options.host_cache()), portion, agreement);
  if (!lack.empty()) throw Error("{}, but {}", flag, lack);
}

// It has a share of what the experts leave, within the flags' limits.
size_t DefaultHostCacheBytes(const MemoryPlan& plan, const ModelCosts& model,
                             const DeviceFacts& device, const proto::EngineOptions& options,
                             Portion portion) {
  if (plan.experts && plan.experts->on_host < plan.experts->num_experts) return 0;
  const size_t experts = plan.experts ? plan.experts->host_bytes() : 0;
  size_t bytes = Minus(portion.Of(device.available_on_host),
                       experts + model.host_weight_bytes + kHostReserve) /
                 kHostCacheDivisor;
  if (options.has_host_memory())
    bytes = std::min(bytes, Minus(portion.Of(options.host_memory()), experts));
  if (options.has_pinned_memory())
    bytes = std::min(bytes, Minus(portion.Of(options.pinned_memory()), experts));
  return bytes;
}

size_t HostBytesForExperts(const MemoryPlan& plan, const ModelCosts& model,
                           const DeviceFacts& device, const proto::EngineOptions& options,
                           Portion portion) {
  const size_t available = portion.Of(device.available_on_host);
  size_t taken = model.host_weight_bytes +
                 std::min(kHostReserve + available / kHostMarginDivisor, available / 4);
  if (device.is_host) {
    // The device's memory is the same memory. What its budget leaves is the host's.
    taken = std::min(plan.budget_bytes,
                     plan.weight_bytes + plan.step_bytes + plan.all_cache_bytes() +
                         plan.experts->records.BytesOfFirst(plan.experts->max_slots));
    taken += model.host_weight_bytes;
    taken += Minus(available, taken) / 2;
    taken = std::min(taken, Minus(available, kLeastHostExperts * plan.experts->records.largest()));
  }
  const size_t free = Minus(available, taken);
  const size_t allowed =
      options.has_host_memory() ? std::min(free, portion.Of(options.host_memory())) : free;
  return Minus(allowed, plan.host_cache_bytes);
}

}  // namespace

void PlanHostMemory(MemoryPlan& plan, const ModelCosts& model, const DeviceFacts& device,
                    const proto::EngineOptions& options, Agreement agreement) {
  const Portion portion = PortionOf(plan, options, agreement);
  if (options.host_cache() > 0) PlanGivenHostCache(plan, device, options, portion, agreement);
  agreement.Together([&] {
    if (!plan.experts) return;
    const size_t pinned =
        options.has_pinned_memory() ? portion.Of(options.pinned_memory()) : SIZE_MAX;
    PlanHostExperts(*plan.experts, HostBytesForExperts(plan, model, device, options, portion),
                    pinned);
  });
  if (!options.has_host_cache() && !device.is_host) {
    DivideHostCache(plan, DefaultHostCacheBytes(plan, model, device, options, portion), portion,
                    agreement);
  }
}

}  // namespace sluice
