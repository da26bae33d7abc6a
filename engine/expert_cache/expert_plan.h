#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "engine/expert_cache/record_layout.h"
#include "proto/control.pb.h"

namespace sluice {

// Where the experts of a cache live.
struct ExpertPlan {
  // For the log.
  std::string Describe() const;
  // The device memory of this many slots, and the most slots in this much of it.
  size_t DeviceBytes(int slots) const;
  int SlotsIn(size_t bytes) const;
  // With room left for the cache to work in, and for the other pools to grow.
  bool DeviceHoldsAllBut(int experts) const {
    return num_experts - experts <= std::min(start_slots * 3 / 4, start_slots - reserved_slots);
  }
  size_t host_bytes() const {
    return records.BytesOfFirst(on_host) + file_buffers * records.largest();
  }

  proto::MoeStrategy strategy = proto::MOE_HYBRID;
  RecordLayout records;
  int num_experts = 0;

  // On the device.
  size_t table_bytes = 0;
  size_t chunk_bytes = 0;  // By which the slots' memory grows.
  int min_slots = 0;       // What one token chooses in a layer.
  int reserved_slots = 0;  // Those that the other pools can never take.
  int start_slots = 0;     // Those that it has while the other pools are empty.
  int max_slots = 0;       // The same, but for the flags.

  // In host memory. The others stay on the device, or else in the checkpoint.
  int on_host = 0;
  int pinned = 0;        // Of those, if the system lets them be.
  int file_buffers = 0;  // For the most used of the others.
};

// Decides the host's side. `host_bytes` is the memory that the experts may take there. Throws an
// Error if that does not hold one expert.
void PlanHostExperts(ExpertPlan& plan, size_t host_bytes, size_t most_pinned_bytes);

}  // namespace sluice
