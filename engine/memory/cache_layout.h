#pragma once

#include <cstddef>
#include <vector>

#include "kernels/formats/weight.h"
#include "proto/cache_groups.h"

namespace sluice {

// What layers need to keep of a sequence. Those that need the same share a cache group.
struct CacheKind {
  // Of attention, whose window is 0 if it sees everything.
  static CacheKind OfKeys(int window) {
    return {window > 0 ? proto::CacheGroup::WINDOW : proto::CacheGroup::EVERYTHING, kPageTokens,
            window};
  }
  static CacheKind OfStates() { return {proto::CacheGroup::CHECKPOINTS, 0, 0}; }

  bool operator==(const CacheKind&) const = default;

  proto::CacheGroup::Retention retention;
  int tokens_per_block;
  int window;
};

// A layer's blocks lie together, and make one part of their group's memory.
struct CachePart {
  size_t group = 0;
  size_t part = 0;
};

struct CacheLayout {
  size_t bytes_per_block() const {
    size_t bytes = 0;
    for (const size_t part : parts) bytes += PartBytes(part);
    return bytes;
  }

  CacheKind kind;
  std::vector<size_t> parts;  // The bytes that each keeps in a block.
};

// A model's cache groups, in the order of ModelLimits.cache_groups.
class CacheLayouts {
 public:
  // Gives the kind the next group, if it has none. A stage has every group of the whole model.
  size_t Declare(const CacheKind& kind) {
    auto group = std::ranges::find(groups_, kind, &CacheLayout::kind);
    if (group == groups_.end()) group = groups_.insert(group, {kind});
    return group - groups_.begin();
  }
  // `bytes` is a multiple of 16.
  CachePart Claim(const CacheKind& kind, size_t bytes) {
    const size_t group = Declare(kind);
    groups_[group].parts.push_back(bytes);
    return {group, groups_[group].parts.size() - 1};
  }
  const std::vector<CacheLayout>& groups() const { return groups_; }

 private:
  std::vector<CacheLayout> groups_ = {{CacheKind::OfKeys(0)}};
};

}  // namespace sluice
