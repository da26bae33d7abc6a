#pragma once

#include <filesystem>

#include "common/json.h"
#include "tokenizer_worker/bpe/tokenizer.h"

namespace sluice {

// What tokenizer_config.json and special_tokens_map.json say, read as transformers 5 reads them.
// Both files are optional. Their add_bos_token is ignored, as it is there: tokenizer.json decides.
class TokenizerConfig {
 public:
  explicit TokenizerConfig(const std::filesystem::path& directory);
  // For a model that has them in a file of another kind, and no tokenizer.json.
  explicit TokenizerConfig(json::object settings) : settings_(std::move(settings)) {
    ReadSpecialTokens(settings_);
  }

  const json::object& settings() const { return settings_; }

  // "bos_token", "eos_token" and the like, each with its text.
  const json::object& named_tokens() const { return named_tokens_; }

  // The folder's tokenizer.json or tiktoken.model, with the changes that these settings make to it.
  Tokenizer LoadTokenizer(std::string_view model_type, const TemplateWords& words) const;

 private:
  void ReadSpecialTokens(const json::object& source);
  void CompleteAddedTokens(json::object& file) const;
  void ApplyLlamaSpacing(json::object& file) const;

  std::filesystem::path directory_;
  json::object settings_;
  json::object named_tokens_;
  std::vector<std::string> unnamed_tokens_;
};

}  // namespace sluice
