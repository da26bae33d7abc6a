// What DeepSeek's, GLM's and Kimi's configs spell alike.
#pragma once

#include <string_view>

#include "engine/layers/kda.h"
#include "engine/layers/mla.h"
#include "engine/models/conventions.h"

namespace sluice {

// Each throws an Error unless the key is absent or has this value, the only one that is obeyed.
void RequireFlag(const Config& config, std::string_view key, bool value);
void RequireCount(const Config& config, std::string_view key, int value);
void RequireText(const Config& config, std::string_view key, std::string_view value);
// A size that the kernels take in multiples of `step`, up to `most`.
int ReadMultiple(const Config& config, std::string_view key, int otherwise, int step,
                 int most = 1 << 20);

// Of experts that are scored one by one, with no bias yet.
RouteOp ReadScoredRouting(const Config& config, std::string_view experts_key,
                          std::string_view top_k_key, RouteOp::Scoring scoring,
                          double default_scale);
Activation ReadClampedSwiglu(const Config& config);
// With the constants, and no weights.
HyperConnectionOp ReadHyperConnection(const Config& config, float norm_epsilon);
IndexerOptions ReadIndexer(const Config& config, int default_heads, int top_k, int context_length);
// The heads and the ranks. `defaults` has those of the sizes that differ between families.
MlaOptions ReadMla(const Config& config, const MlaOptions& defaults);
// From linear_attn_config, over the `defaults`.
KdaOptions ReadKda(const Config& config, const KdaOptions& defaults);

}  // namespace sluice
