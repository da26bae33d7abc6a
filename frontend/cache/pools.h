#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/control.pb.h"

namespace sluice::frontend::cache {

// The pools that the API has fields for. A model may lack any of them, and may have others.
constexpr std::string_view kKv = "kv";
constexpr std::string_view kWindow = "window";
constexpr std::string_view kStates = "states";
constexpr std::string_view kExperts = "experts";

// A cache group or the expert cache, counted in blocks. An expert's slot is a block.
struct Pool {
  bool elastic() const { return settable && min < max; }

  std::string name;
  const char* unit = "tokens";
  uint32_t size = 0;
  uint32_t min = 0;
  uint32_t max = 0;
  uint32_t step = 1;
  uint64_t units_per_block = 1;
  uint64_t bytes_per_block = 0;
  // For a cache group only.
  uint32_t group = 0;
  uint32_t running = 0;
  uint32_t idle = 0;
  uint32_t host_size = 0;
  uint32_t on_host = 0;
  bool settable = true;
};

// The cache groups, then any expert cache. This and FindPool only if HasPools.
std::vector<Pool> ListPools(const proto::ServerStatus& status);
// Nothing if the model has no such pool.
std::optional<Pool> FindPool(const proto::ServerStatus& status, std::string_view name);

// What the cache groups take of that rank's device now.
uint64_t CacheBytesOfRank(const proto::ServerStatus& status, int rank);
// Null if it has none.
const proto::ExpertReport* ExpertsOfRank(const proto::ServerStatus& status, int rank);

// Whether rank 0 is ready, and the status therefore has its pools.
bool HasPools(const proto::ServerStatus& status);

// Throws an ApiError unless HasPools.
void RequireRank(const proto::ServerStatus& status);

}  // namespace sluice::frontend::cache
