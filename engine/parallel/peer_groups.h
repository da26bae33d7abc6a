#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/collectives.h"

namespace sluice {

// The `size` ranks, `stride` apart, that this one is among. The other groups exchange at the same
// time.
class PeerGroup final : public Peers {
 public:
  PeerGroup(Peers& world, int size, int stride) : world_(world), size_(size), stride_(stride) {}

  int rank() const override { return world_.rank() / stride_ % size_; }
  std::string own_host() const override { return world_.own_host(); }
  std::vector<std::string> Exchange(const std::string& own) override;
  Peers& world() override { return world_; }

 private:
  Peers& world_;
  int size_;
  int stride_;
};

// Runs `work` on a thread for each rank, and then throws the first exception of any. A rank whose
// entry in `stand_ins` is an earlier one has no thread, and says whatever that one does.
void RunRanksAsThreads(const std::vector<int>& stand_ins, const std::function<void(Peers&)>& work);

}  // namespace sluice
