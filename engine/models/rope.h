#pragma once

#include "engine/loading/weight_loader.h"
#include "model_files/config.h"

namespace sluice {

// What a family takes where config.json is silent.
struct RopeDefaults {
  double theta = 10000;
  double rotary_share = 1;
};

// The rotary embedding that config.json describes, in either of its spellings: plain, linear,
// proportional, Llama 3 or YaRN. With a `layer_type`, that of such layers.
Rope ReadRope(const Config& config, WeightLoader& weights, int head_dim,
              const RopeDefaults& defaults = {}, std::string_view layer_type = "");

// The section that says how it is scaled.
Config RopeSection(const Config& config);
// A rope over all of `dim` elements, scaled as such a section says. An empty one scales nothing.
Rope ReadScaledRope(const Config& config, const Config& section, WeightLoader& weights, int dim,
                    double theta);

// The positions that the model can take, with any YaRN extension.
int ReadContextLength(const Config& config, int default_length);

}  // namespace sluice
