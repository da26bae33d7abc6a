#pragma once

#include <optional>

#include "engine/expert_cache/cpu_service.h"
#include "engine/expert_cache/host_experts.h"

namespace sluice {

// Owns an expert cache: its slots and tables on the device, the records on the host, and the CPU's
// threads. While steps run, the device alone decides what is in the slots. Between
// them, experts that have no place on the host are exchanged for more popular ones.
class ExpertPool {
 public:
  // It starts with no slots.
  ExpertPool(ExpertCatalogue catalogue, const ExpertPlan& plan, Backend& device,
             const proto::EngineOptions& options, int max_step_tokens,
             const HostExperts::Progress& progress);

  static size_t TableBytes(const ExpertCatalogue& catalogue);

  const ExpertCache& cache() const { return cache_; }
  int num_slots() const { return num_slots_; }
  // JoinOp's, in a step of this many tokens.
  int JoinSlices(int tokens) const;
  // The most tokens that one PlaceOp may have, or 0 for any number.
  int max_place_tokens() const { return file_only_.empty() ? 0 : cache_.max_job_tokens; }
  // Waits for the device. The experts in the slots that go are forgotten. It stops short of `slots`
  // if the driver has no more memory to give.
  void Resize(int slots);
  // Before the first step, fills the slots, with no knowledge of which experts will be used.
  void Fill();

  // With no step in flight, lets the steps so far count for nothing but the speeds.
  void ForgetUses();

  void BeginStep();
  // Queues a copy of the cache's state and counts, at the end of a step.
  void TakeSnapshot(std::byte* staging) const;
  // False if the step is void.
  bool EndStep(std::byte* snapshot);
  proto::ExpertReport Report() const;

 private:
  // A copy on the host of what the device knows.
  struct Tables {
    std::vector<CachedExpert> experts;
    std::vector<int32_t> owners;
    std::vector<float> priorities;
  };

  Tables Download();
  void Upload(const Tables& tables);
  static void Vacate(Tables& tables, int slot);
  // Pins the mailbox, at the cost of pinned experts and then of its size if there is a quota.
  void OpenMailbox(int max_step_tokens);
  // For each slot from `first` on, the next of `experts` that has its size, or kNoExpert.
  std::vector<int> Seat(std::span<const int> experts, int first) const;
  // Lets the slots of the experts that cannot be fetched follow use too. Returns how many changed.
  int Exchange();
  // The kept expert of a slot gets the home of a cached one, which takes its slot and stays there.
  void Exchange(Tables& tables, int slot, int popular);
  // Puts the experts in the slots from `first` on.
  void Load(Tables& tables, std::span<const int> experts, int first);

  ExpertCatalogue catalogue_;
  ExpertPlan plan_;
  Backend& device_;
  HostExperts host_;
  // The experts that the device cannot fetch, as they are seated in the lowest slots.
  std::vector<int> file_only_;
  int num_kept_ = 0;
  int num_slots_ = 0;
  int steps_to_exchange_ = 0;
  Buffer tables_;
  std::unique_ptr<ElasticBuffer> slots_;
  ExpertCache cache_;
  Buffer mailbox_;
  std::optional<CpuService> cpu_;
  ExpertCacheState latest_;
  std::vector<LayerCounts> layer_counts_;
  uint64_t void_steps_ = 0;
};

}  // namespace sluice
