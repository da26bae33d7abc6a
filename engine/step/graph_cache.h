#pragma once

#include <array>
#include <functional>
#include <limits>
#include <map>

#include "engine/parallel/handover.h"
#include "kernels/backend.h"

namespace sluice {

// Runs programs whose shapes are too many to record ahead. It records those that keep coming.
class GraphCache {
 public:
  // All that a program depends on, beside the contents of its arrays.
  using Key = std::array<int, 4>;

  void Run(Backend& backend, const Key& key, const std::function<Program()>& build) {
    if (entries_.size() == kMostEntries && !entries_.contains(key)) entries_.clear();
    Entry& entry = entries_[key];
    if (entry.graph) return entry.graph(/*rows=*/std::numeric_limits<int>::max());
    const Program program = build();
    // The device has work while the host records.
    backend.RunAll(program);
    if (++entry.uses == kUsesToRecord) entry.graph = CompileAroundHandovers(backend, program);
  }

 private:
  static constexpr size_t kMostEntries = 256;
  static constexpr int kUsesToRecord = 8;

  struct Entry {
    int uses = 0;
    std::function<void(int rows)> graph;
  };

  std::map<Key, Entry> entries_;
};

}  // namespace sluice
