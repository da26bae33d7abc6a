#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace sluice {

// Reads a whole text file as UTF-8. A byte-order mark is dropped and UTF-16 is converted, as files
// saved on Windows need. Throws an Error naming the file if it is unreadable or a Git LFS pointer.
std::string ReadTextFile(const std::filesystem::path& path);

// Throws an Error if `start`, the first bytes of `path`, are those of a Git LFS pointer.
void RefuseGitLfsPointer(const std::filesystem::path& path, std::string_view start);

}  // namespace sluice
