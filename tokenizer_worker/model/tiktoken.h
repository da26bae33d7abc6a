// Kimi's tokenizer: tiktoken.model, which has a token in Base64 and its rank on each line.
#pragma once

#include <filesystem>
#include <string_view>

#include "common/json.h"

namespace sluice {

// `settings` are those of tokenizer_config.json.
bool HasKimiTokenizer(std::string_view model_type, const json::object& settings);

// The tokenizer.json that gives the same ids. The file does not say how text is split into words,
// so any model's but Kimi's is refused. Throws an Error that names the file and the cause.
json::object ReadTiktoken(const std::filesystem::path& path, std::string_view model_type,
                          const json::object& settings);

}  // namespace sluice
