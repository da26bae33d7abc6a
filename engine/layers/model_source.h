// What layers are made from.
#pragma once

#include <string>
#include <vector>

#include "engine/expert_cache/catalogue.h"
#include "engine/loading/weight_loader.h"
#include "engine/memory/cache_layout.h"
#include "engine/parallel/layer_division.h"
#include "engine/parallel/shard.h"

namespace sluice {

// Where a rank's layers get their weights, and what they declare that they need.
struct ModelSource {
  // A family calls it before each of its layers, and builds that only if it is this stage's. One
  // that takes more from an earlier layer than Forward hands on may not begin a stage.
  [[nodiscard]] bool BeginLayer(int index, bool may_begin_stage = true) {
    marks.push_back({footprint(), may_begin_stage});
    return index >= stage.first_layer && index < stage.end_layer;
  }
  // Of all that has been built.
  Footprint footprint() const { return Footprint::Of(weights.bytes(), caches.groups()); }

  WeightLoader& weights;
  const int hidden_size;
  const KvType kv_type;
  const int delta_log_entries;
  const Offload offload;
  const Shard shard;
  const bool with_mtp = false;  // Whether a family builds its MTP layer, if it has one.
  const PipelineStage stage = {};
  CacheLayouts caches;
  ExpertCatalogue experts;
  std::vector<LayerMark> marks;
};

// How a family's RMS norms work.
struct NormStyle {
  // The norm `module`, over `size` elements. Its result is multiplied by `factor`.
  RmsNorm Load(ModelSource& source, const std::string& module, int size, float factor = 1) const {
    return {source.weights.Scales(module + ".weight", size, factor, factor * offset), epsilon};
  }
  // Over the residual stream.
  RmsNorm Load(ModelSource& source, const std::string& module) const {
    return Load(source, module, source.hidden_size);
  }

  float epsilon = 0;
  float offset = 0;  // Added to the stored scales.
};

}  // namespace sluice
