// Which layers each stage of a pipeline gets. It touches no device.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/memory/cache_layout.h"

namespace sluice {

// What a part of a model takes of a device, in bytes.
struct Footprint {
  static Footprint Of(size_t weight_bytes, std::span<const CacheLayout> caches);

  size_t weights = 0;
  size_t fixed = 0;     // Beside them, whatever the context: a few windows and states.
  size_t per_page = 0;  // Of the context.
};

// Where a layer begins in a model that is being built.
struct LayerMark {
  Footprint before;  // Of all that comes before it.
  bool may_begin_stage = true;
};

struct StageRoom {
  size_t budget = 0;
  Footprint ends;  // All but its layers: the workspace, the embedding, the head.
};

// `marks` has one for each layer, and one for the end of the last. Both return the first layer of
// each stage, and then the number of layers. They throw an Error if the layers are too few.

// The longest context that fits comes first, up to `context` tokens. Among such divisions, the
// layers' weights are most nearly in proportion to the budgets. If none fits, all overflow alike.
std::vector<size_t> DivideByMemory(std::span<const LayerMark> marks,
                                   std::span<const StageRoom> stages, size_t context);
// The numbers of layers are most nearly in proportion to the shares.
std::vector<size_t> DivideByShares(std::span<const LayerMark> marks,
                                   std::span<const double> shares);

}  // namespace sluice
