#pragma once

#include "model_files/gguf/architectures.h"
#include "model_files/gguf/gguf_file.h"

namespace sluice {

// A model or a vision tower in a GGUF file, which may be split. Opening it reads and checks every
// header.
class GgufModel {
 public:
  explicit GgufModel(const std::filesystem::path& path);

  // What config.json would say. Throws an Error for a tower, which has none of its own.
  const json::object& config() const;
  // With transformers' names, shapes and orders. They must not outlive the model.
  std::vector<StoredTensor> Tensors() const;
  // Likewise for the MTP block in a file of its own.
  std::vector<StoredTensor> OpenMtpFile(const std::filesystem::path& path);

 private:
  std::string where_;
  std::vector<std::unique_ptr<GgufFile>> parts_;
  std::vector<std::unique_ptr<GgufFile>> mtp_parts_;
  GgufTensors tensors_;
  const GgufArchitecture* architecture_ = nullptr;  // Null for a tower.
  json::object config_;
};

}  // namespace sluice
