#pragma once

#include "model_files/gguf/architectures.h"
#include "model_files/gguf/gguf_file.h"

namespace sluice {

// A model in a GGUF file, which may be split. Opening it reads and checks every header.
class GgufModel {
 public:
  explicit GgufModel(const std::filesystem::path& path);

  // What config.json would say.
  const json::object& config() const { return config_; }
  // With transformers' names, shapes and orders. They must not outlive the model.
  std::vector<StoredTensor> Tensors() const;

 private:
  std::string where_;
  std::vector<std::unique_ptr<GgufFile>> parts_;
  GgufTensors tensors_;
  const GgufArchitecture* architecture_ = nullptr;
  json::object config_;
};

}  // namespace sluice
