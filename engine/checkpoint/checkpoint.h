#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/checkpoint/safetensors.h"

namespace sluice {

// The tensors of a model folder, in one file or in shards. Opening it reads and checks every
// header.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& directory);

  const std::unordered_map<std::string_view, const StoredTensor*>& tensors() const {
    return tensors_;
  }
  // Null if there is no such tensor.
  const StoredTensor* Find(std::string_view name) const;
  // Throws an Error if there is none.
  const StoredTensor& Get(std::string_view name) const;
  // A hash of the tensors' names, types and sizes, and of a little of some. It tells checkpoints
  // apart, however their files are divided, but does not find damage.
  uint64_t Fingerprint() const;

 private:
  std::filesystem::path listing_;  // The index, or the one file.
  std::vector<std::unique_ptr<SafetensorsFile>> files_;
  std::unordered_map<std::string_view, const StoredTensor*> tensors_;
};

}  // namespace sluice
