#pragma once

#include <filesystem>
#include <optional>

#include "common/json.h"
#include "proto/conversation.pb.h"
#include "tokenizer_worker/jinja/template.h"
#include "tokenizer_worker/tokenizer_config.h"

namespace sluice {

// Writes a conversation as the model expects it, as transformers' apply_chat_template does.
class ChatFormat {
 public:
  // Takes chat_template.jinja, else tokenizer_config.json's template, else chat_template.json's.
  // Throws an Error if the template is broken, but not if there is none.
  ChatFormat(const std::filesystem::path& directory, const TokenizerConfig& config);

  bool has_template() const { return default_.has_value(); }

  // Throws a RequestError.
  jinja::Rendered Render(const proto::Conversation& conversation) const;

 private:
  void ReadTemplates(const json::value& entry);

  json::object named_tokens_;
  std::optional<jinja::Template> default_;
  std::optional<jinja::Template> tool_use_;  // Some models have another for requests with tools.
};

}  // namespace sluice
