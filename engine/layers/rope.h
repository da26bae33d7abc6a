#pragma once

#include "engine/layers/layer.h"

namespace sluice {

// The rotary embedding that config.json describes, in either of its spellings: plain, linear,
// Llama 3 or YaRN.
Rope ReadRope(const ModelSource& source, int head_dim, double default_rotary_share);

// The positions that the model can take, with any YaRN extension.
int ReadContextLength(const Config& config, int default_length);

}  // namespace sluice
