#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "proto/generation.pb.h"
#include "tokenizer_worker/bpe/tokenizer.h"
#include "tokenizer_worker/chat/chat_format.h"
#include "tokenizer_worker/chat/infill_format.h"
#include "tokenizer_worker/parsers/registry.h"
#include "tokenizer_worker/vision/picture_cache.h"

namespace sluice {

// All that a checkpoint, and the flags that override it, say about text.
struct ModelText {
  Tokenizer tokenizer;
  ChatFormat chat_format;
  proto::Sampling sampling_defaults;
  // From generation_config.json, config.json and the tokenizer, since checkpoints use any of them.
  std::vector<TokenId> eos_ids;
  ReplySyntax reply_syntax;
  std::optional<InfillFormat> infill_format;
  // The rest of generation_config.json.
  std::vector<std::vector<TokenId>> bad_words;
  std::vector<std::string> stop_strings;
  std::vector<std::string> unobeyed_keys;
  std::optional<uint32_t> thinking_budget;  // For a request that gives none.
  proto::ImageOptions image_options;
  std::unique_ptr<vision::PictureCache> pictures = std::make_unique<vision::PictureCache>();
};

// Throws an Error that names the file and the cause.
ModelText LoadModelText(const std::filesystem::path& directory,
                        const proto::TokenizerOptions& options = {});

}  // namespace sluice
