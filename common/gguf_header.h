// The start of a GGUF file: its settings, its tokenizer and the list of its tensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"

namespace sluice {

struct GgufHeader {
  struct Tensor {
    std::string name;
    std::vector<int64_t> shape;  // Outermost first, as in transformers: a file has the reverse.
    uint32_t type = 0;
    uint64_t offset = 0;  // In the file.
  };

  // Both throw an Error that names the file if it is not GGUF, or ends inside its header.
  static GgufHeader Read(const std::filesystem::path& path);
  // start_of(count) gives the first `count` bytes of the file `name`, or all if it has fewer.
  static GgufHeader Read(std::string_view name,
                         const std::function<std::string(uint64_t count)>& start_of);

  json::object metadata;  // In lists, true and false are 1 and 0. All text is UTF-8.
  std::vector<Tensor> tensors;
};

}  // namespace sluice
