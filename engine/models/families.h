#pragma once

#include "engine/models/conventions.h"

namespace sluice {

using ModelBuilder = std::unique_ptr<Model>(const TextModel& text, ModelSource& source);

ModelBuilder BuildLlama, BuildMistral, BuildQwen2, BuildQwen3, BuildQwen3Moe, BuildQwen35,
    BuildQwen35Moe, BuildQwen3Next, BuildGptOss, BuildGranite, BuildNemotronH, BuildJamba,
    BuildGemma4, BuildDeepseekV4, BuildGlm5, BuildKimiK3;
ModelBuilder BuildQwen3Vl, BuildQwen3VlMoe, BuildIdefics3;

// The builder for the architecture that config.json names. Throws an Error if there is none, or if
// the weights are quantised in a way that we do not read.
ModelBuilder* FindFamily(const Config& config);

}  // namespace sluice
