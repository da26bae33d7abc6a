// The vision towers that Sluice runs, by the model_type of the whole config.
#pragma once

#include <filesystem>
#include <memory>

#include "engine/models/conventions.h"
#include "engine/vision/tower.h"

namespace sluice {

inline bool DeclaresTower(const TextModel& text) { return text.whole.Has("vision_config"); }

// Whether a model of this kind is run for its images, rather than also seeing some.
bool IsMadeForImages(const TextModel& text);

// The levels that Qwen3-VL's tower adds after the first text layers.
int DeepstackLevels(const TextModel& text);

// Throws an Error if the tower is of an unknown kind, or has a setting or a tensor that we would
// not obey. `directory` has the image processor's settings.
std::shared_ptr<Tower> BuildTower(const TextModel& text, const std::filesystem::path& directory,
                                  WeightLoader& weights);

}  // namespace sluice
