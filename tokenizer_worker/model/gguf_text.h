#pragma once

#include <filesystem>

#include "common/json.h"

namespace sluice {

// What a GGUF file's header says about text, as the files of a folder would say it.
struct GgufText {
  // Throws an Error that names the file and the key.
  static GgufText Read(const std::filesystem::path& path);

  json::object tokenizer;   // tokenizer.json
  json::object settings;    // tokenizer_config.json
  json::object generation;  // generation_config.json
};

}  // namespace sluice
