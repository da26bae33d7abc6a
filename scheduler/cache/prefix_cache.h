#pragma once

#include <memory>
#include <vector>

#include "scheduler/cache/cache_group.h"

namespace sluice {

// The tree of prefixes, and the model's cache groups, whose blocks hang on it.
class PrefixCache {
 public:
  explicit PrefixCache(const proto::ModelLimits& limits);

  PrefixTree& tree() { return tree_; }
  // In the order of the limits.
  const std::vector<std::unique_ptr<CacheGroup>>& groups() const { return groups_; }
  std::vector<int> HeldBlocks() const;
  int alignment() const { return alignment_; }

  HostCache& host() { return host_; }
  const HostCache& host() const { return host_; }

  // Of a path that the tree has matched: on the device, and what Restore can make of it.
  Hit FindHit(PrefixPath path) const;
  int FindLongestHit(PrefixPath path) const { return HitLength(path, /*with_copies=*/true); }
  // Brings back from the host what lengthens the request's hit, if there is room. Returns by how
  // many tokens it did.
  int Restore(const Request& request);
  // Whether so many spans of a round find their blocks, wherever they start.
  bool HasRoomForRound(int spans) const;
  void EndStep();

 private:
  int HitLength(PrefixPath path, bool with_copies) const;

  int alignment_;
  HostCache host_;
  std::vector<std::unique_ptr<CacheGroup>> groups_;
  PrefixTree tree_;  // Its entries go before their groups.
};

// All that one request holds in the cache. Each function is GroupTable's, for every group.
class SequenceCache {
 public:
  // Finds the request's hit.
  SequenceCache(PrefixCache& cache, const Request& request)
      : SequenceCache(cache, request, cache.tree().Match(request.salts, request.Skippable())) {}

  int hit_length() const { return hit_.length; }
  // The last batch of transfers that fills a block of the hit.
  uint64_t restored_by() const;

  bool Fits(const Vacancy& vacancy) const;
  // These two add to a count for each group.
  void AddBlocksToStart(const Vacancy& vacancy, std::vector<int>& blocks) const;
  void AddBlocksToGoOn(int computed, std::vector<int>& blocks) const;
  void Start();
  int Reach() const;
  // Of `span`, which has its position. Returns the most segments that it takes in any group.
  int Plan(int end, bool others_wait, proto::Span& span);
  void PlanRound(int end, proto::Span& span);
  void PlanKept(int end, proto::Span& span);
  // `computed` counts the tokens of planned steps too.
  void Publish(int computed);
  void FollowMoves();
  void Retire(int computed, bool abandoned);

 private:
  SequenceCache(PrefixCache& cache, const Request& request, PrefixPath matched);

  PrefixCache& cache_;
  Hit hit_;
  CachedSequence sequence_;
  std::vector<std::unique_ptr<GroupTable>> tables_;
};

}  // namespace sluice
