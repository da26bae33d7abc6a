#include "engine/expert_cache/expert_plan.h"

#include "common/error.h"
#include "common/round_up.h"

namespace sluice {
namespace {

// For a quarter of the host's memory, the experts that are read from the checkpoint are those that
// are least used, rather than an arbitrary few.
constexpr int kFileBufferDivisor = 4;
constexpr int kLeastFileBuffers = 16;

}  // namespace

size_t ExpertPlan::DeviceBytes(int slots) const {
  return RoundUpTo(records.BytesOfFirst(slots), chunk_bytes);
}

int ExpertPlan::SlotsIn(size_t bytes) const {
  return static_cast<int>(
      std::min<size_t>(records.CountIn(bytes / chunk_bytes * chunk_bytes), num_experts));
}

void PlanHostExperts(ExpertPlan& plan, size_t host_bytes, size_t most_pinned_bytes) {
  const auto experts_in = [&](size_t bytes) {
    return static_cast<int>(std::min<size_t>(plan.records.CountIn(bytes), plan.num_experts));
  };
  const size_t largest = plan.records.largest();
  if (host_bytes < largest) {
    throw Error(
        "an expert needs {} of host memory, but there is {} to give: free some, or raise "
        "--host-memory",
        FormatBytes(largest), FormatBytes(host_bytes));
  }
  if (const int room = experts_in(host_bytes); room < plan.num_experts) {
    const int share =
        static_cast<int>((host_bytes / largest + kFileBufferDivisor - 1) / kFileBufferDivisor);
    plan.file_buffers = plan.DeviceHoldsAllBut(room) ? std::min(share, kLeastFileBuffers) : share;
  }
  plan.on_host = experts_in(host_bytes - plan.file_buffers * largest);
  plan.pinned = std::min(plan.on_host, experts_in(most_pinned_bytes));
}

std::string ExpertPlan::Describe() const {
  return fmt::format(
      "{} experts of {}: up to {} on the device, {} in host memory ({}), {} only {}", num_experts,
      FormatBytes(records.mean()), start_slots, on_host, FormatBytes(host_bytes()),
      num_experts - on_host,
      on_host < num_experts && DeviceHoldsAllBut(on_host) ? "on the device" : "in the checkpoint");
}

}  // namespace sluice
