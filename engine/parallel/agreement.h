// How ranks come to one memory plan, although their devices and their parts of the model differ.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/collectives.h"

namespace sluice {

// Every rank makes the same calls in the same order. Without peers, each returns its own value.
class Agreement {
 public:
  using Numbers = std::vector<size_t>;

  explicit Agreement(Peers* peers, int num_stages = 1) : peers_(peers), num_stages_(num_stages) {}

  int rank() const { return peers_ != nullptr ? peers_->rank() : 0; }
  int num_stages() const { return num_stages_; }

  std::vector<std::string> TextsByRank(const std::string& own) const;
  std::vector<Numbers> ByRank(const Numbers& own) const;
  // Those of each stage's first rank.
  std::vector<Numbers> ByStage(const Numbers& own) const;

  size_t Least(size_t own) const;
  size_t Most(size_t own) const { return ~Least(~own); }
  // Among the ranks of this one's stage, which have as many numbers.
  Numbers MostOfStage(Numbers own) const;
  size_t MostOfStage(size_t own) const { return MostOfStage(Numbers{own}).front(); }
  size_t LeastOfStage(size_t own) const { return ~MostOfStage(~own); }
  // The first that is not empty.
  std::string FirstText(const std::string& own) const;

  // If the `work` of any rank throws an Error, all do. It must itself agree on nothing.
  void Together(const std::function<void()>& work) const;
  // Throws an Error that names `what` unless all ranks have the same.
  void ExpectSame(const std::string& own, std::string_view what) const;
  void WaitForAll() const { Least(0); }

 private:
  Peers* peers_;
  int num_stages_;
};

}  // namespace sluice
