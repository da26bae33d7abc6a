// A model's path is a folder, or else a GGUF file, which may be one part of several.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace sluice {

// By its extension, or if it has another, by its first bytes.
bool IsGguf(const std::filesystem::path& model);

// All of NAME-00001-of-0000N.gguf and so on, given any one of them. Otherwise just the file.
std::vector<std::string> GgufParts(const std::string& file);

}  // namespace sluice
