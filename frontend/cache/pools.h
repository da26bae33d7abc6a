#pragma once

#include <cstdint>
#include <optional>

#include "proto/control.pb.h"

namespace sluice::frontend::cache {

enum class PoolKind { kKv, kWindow, kStates, kExperts };

// A cache group or the expert cache, counted in blocks. An expert's slot is a block.
struct Pool {
  bool elastic() const { return min < max; }

  uint32_t size = 0;
  uint32_t min = 0;
  uint32_t max = 0;
  uint32_t step = 1;
  uint64_t units_per_block = 1;  // The unit is a token, a state or an expert.
  uint64_t bytes_per_block = 0;
  // For a cache group only.
  uint32_t group = 0;
  uint32_t running = 0;
  uint32_t idle = 0;
};

// Nothing if the model has no such pool. Only if HasPools.
std::optional<Pool> FindPool(const proto::ServerStatus& status, PoolKind kind);

// Whether rank 0 is ready, and the status therefore has its pools.
bool HasPools(const proto::ServerStatus& status);

// Throws an ApiError unless HasPools.
void RequireRank(const proto::ServerStatus& status);

}  // namespace sluice::frontend::cache
