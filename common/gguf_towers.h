// A GGUF model's vision tower is a file of its own, with "mmproj" in its name.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/json.h"

namespace sluice {

constexpr std::string_view kQwenProjector = "qwen3vl_merger";
constexpr std::string_view kIdeficsProjector = "idefics3";

bool IsTowerFile(const std::filesystem::path& file);
// Those among `files`, with the best type first: BF16, F16, F32, and then any other.
std::vector<std::string> TowersAmong(const std::vector<std::string>& files);
// The kind of tower that a header is of, or empty.
std::string ProjectorOf(const json::object& metadata);

// The one beside the model, or beside the folder of a split one. Its output must have the model's
// width. It must also have the model's name, unless no model of another name lies there.
std::optional<std::filesystem::path> FindGgufTower(const std::filesystem::path& model);

}  // namespace sluice
