#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "model_files/dummy/dummy_tensors.h"
#include "model_files/safetensors/safetensors.h"

namespace sluice {

class GgufModel;

// What only config.json can say about INT4 tensors.
struct Int4Conventions {
  bool gptq_zeros_are_exact = false;  // Otherwise each is stored one too small.
  bool gptq_reorders = false;         // Its groups need not be consecutive columns.
};

// The tensors of a model folder, in one file or in shards, or of a GGUF file. Opening it reads and
// checks every header.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& directory, Int4Conventions int4 = {});
  // One with no files.
  explicit Checkpoint(std::unique_ptr<DummyTensors> dummy) : dummy_(std::move(dummy)) {}

  // For a GGUF model whose MTP block is kept apart. Throws an Error if that file is damaged.
  void AddMtpFile(const std::filesystem::path& file);

  // Null if there are files. Otherwise a tensor must be added here before it is looked for.
  DummyTensors* dummy() const { return dummy_.get(); }
  const Int4Conventions& int4() const { return int4_; }
  const std::unordered_map<std::string_view, const StoredTensor*>& tensors() const {
    return tensors_;
  }
  // Null if there is no such tensor.
  const StoredTensor* Find(std::string_view name) const;
  // Throws an Error if there is none.
  const StoredTensor& Get(std::string_view name) const;
  // Whether most of its weights are in GGUF's types of under 8 bits.
  bool IsMostlyCoarse() const;
  // A hash of the tensors' names, types and sizes, and of a little of some. It tells checkpoints
  // apart, however their files are divided, but does not find damage.
  uint64_t Fingerprint() const;

 private:
  void Add(const std::vector<StoredTensor>& tensors);

  Int4Conventions int4_;
  std::unique_ptr<DummyTensors> dummy_;
  std::filesystem::path listing_;  // The index, or the one file.
  std::vector<std::unique_ptr<SafetensorsFile>> files_;
  std::shared_ptr<GgufModel> gguf_;
  std::vector<StoredTensor> gguf_tensors_;
  std::vector<StoredTensor> mtp_tensors_;
  std::unordered_map<std::string_view, const StoredTensor*> tensors_;
};

}  // namespace sluice
