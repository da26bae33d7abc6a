#pragma once

#include <memory>
#include <optional>

#include "common/gguf_header.h"
#include "kernels/formats/weight.h"
#include "model_files/safetensors/safetensors.h"

namespace sluice {

// One file, or one part of a split one. Its tensors have GGUF's names, and such as "Q4_K" as their
// dtype. A type that Sluice does not have is refused at once.
class GgufFile : public WeightsFile {
 public:
  explicit GgufFile(const std::filesystem::path& path);

  const json::object& metadata() const { return metadata_; }

 private:
  json::object metadata_;
};

// All parts of the file that `path` is one of, in order. The first has the model's metadata.
std::vector<std::unique_ptr<GgufFile>> OpenGgufParts(const std::filesystem::path& path);

// If the tensor is in a GGUF file's blocks.
std::optional<WeightFormat> GgufFormatOf(const StoredTensor& tensor);

}  // namespace sluice
