#pragma once

#include <vector>

#include "engine/expert_cache/catalogue.h"
#include "engine/expert_cache/expert_plan.h"

namespace sluice {

// The experts' records in host memory.
class HostExperts {
 public:
  using Progress = std::function<void(uint64_t done, uint64_t total)>;

  // Reads them, and pins as many as the plan and the system allow.
  HostExperts(const ExpertCatalogue& catalogue, const ExpertPlan& plan, Backend& device,
              const Progress& progress);

  // The experts in the order in which they get host memory, which treats all layers alike.
  int ExpertAt(int rank) const { return rank % num_layers_ * per_layer_ + rank / num_layers_; }
  int num_pinned() const { return num_pinned_; }
  // Leaves some of a quota of pinned memory to others. False if nothing is pinned.
  bool UnpinSome();

  // Null for one that is only in the checkpoint.
  std::byte* record(int expert) const { return records_[expert]; }
  // The same record as the device sees it, or null if it is not pinned.
  const std::byte* home(int expert) const { return homes_[expert]; }
  // They trade places, and records of one size. The caller fills them.
  void SwapPlaces(int first, int second) {
    std::swap(records_[first], records_[second]);
    std::swap(homes_[first], homes_[second]);
  }

 private:
  struct Piece {
    int first_rank = 0;
    int end_rank = 0;
    Buffer memory;
    Buffer pinned;
  };

  int num_layers_;
  int per_layer_;
  int num_pinned_ = 0;
  std::vector<Piece> pieces_;
  std::vector<std::byte*> records_;
  std::vector<const std::byte*> homes_;
};

}  // namespace sluice
