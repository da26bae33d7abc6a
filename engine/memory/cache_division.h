#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/memory/cache_layout.h"
#include "proto/control.pb.h"

namespace sluice {

// Gives `limits` the groups, with no blocks yet.
void DeclareCacheGroups(std::span<const CacheLayout> layouts, proto::ModelLimits& limits);

// Divides the room that the weights and the workspace leave among any list of cache groups. After
// the least that is of any use, one full context comes first, and the windows of one step next.
// Recurrent states get half of what remains, and windows and full attention share the rest. That is
// only where they start if they trade: all that hold something and that no flag fixes, if several.
class CacheDivision {
 public:
  // Starts at the least. Throws an Error if the flags contradict each other.
  CacheDivision(const proto::ModelLimits& limits, const proto::EngineOptions& options);

  bool trades() const { return trades_; }
  size_t kv_tokens() const { return pages_ * kPageTokens; }
  // With the spare blocks.
  size_t bytes() const { return BytesAt(prices_); }
  // The same where a block of each group takes so much.
  size_t BytesAt(std::span<const size_t> block_bytes) const;

  void Grow(size_t room, bool on_host);
  // For a pipeline, whose stages have the same numbers of blocks. Each has room for the least.
  struct Stage {
    size_t room;
    std::vector<size_t> block_bytes;  // By group.
  };
  void Grow(std::span<const Stage> stages, bool on_host);
  // With the blocks, and the limits that follow from them.
  proto::ModelLimits Limits() const;

 private:
  bool IsFlexible(const proto::CacheGroup& group) const;
  void AddShares(proto::ModelLimits& limits) const;
  size_t BlocksOf(const proto::CacheGroup& group) const;
  // Of a page, or of a state, in all groups that retain alike.
  size_t UnitBytes(proto::CacheGroup::Retention retention) const;
  // Sets prices at which whatever the result pays for fits every stage. With `beyond_least`, that
  // is what is bought from now on.
  size_t SetPrices(std::span<const Stage> stages, bool beyond_least);
  void RaisePages(size_t wanted, size_t room);

  proto::ModelLimits limits_;
  const proto::EngineOptions& options_;
  std::vector<size_t> prices_;  // By group, the bytes that a block counts for.
  size_t pages_;
  bool trades_;
  size_t states_ = 0;
  size_t window_pages_ = 0;  // Beyond what one request holds.
};

}  // namespace sluice
