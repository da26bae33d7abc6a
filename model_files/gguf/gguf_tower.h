// Presents an mmproj file as the tower of the folder that it was converted from.
#pragma once

#include <filesystem>

#include "model_files/gguf/architectures.h"

namespace sluice {

// What config.json would say of the tower, with the image processor's settings as its section
// `image_processor`. Throws an Error unless it is of a kind that Sluice runs, and suits the model.
Config DescribeGgufTower(const std::filesystem::path& tower, const std::filesystem::path& model);

// With transformers' names and shapes. An unknown one is put among the tower's, to be refused.
std::vector<StoredTensor> RestoreTowerTensors(std::string_view projector,
                                              const GgufTensors& tensors);

}  // namespace sluice
