#pragma once

#include <filesystem>
#include <optional>

#include "common/json.h"
#include "proto/control.pb.h"
#include "proto/conversation.pb.h"
#include "tokenizer_worker/chat/content_parts.h"
#include "tokenizer_worker/chat/template_traits.h"
#include "tokenizer_worker/jinja/template.h"
#include "tokenizer_worker/model/tokenizer_config.h"

namespace sluice {

// Writes a conversation as the model expects it, as transformers' apply_chat_template does.
class ChatFormat {
 public:
  // Takes the options' template, else chat_template.jinja, else tokenizer_config.json's, else
  // chat_template.json's, else BuiltInTemplate's. Throws an Error if the template is broken, but
  // not if there is none.
  ChatFormat(const std::filesystem::path& directory, const TokenizerConfig& config,
             const proto::TokenizerOptions& options = {});

  bool has_template() const { return default_.has_value(); }

  // Of the template that requests with tools get. Empty if there is none.
  std::string_view source() const;

  // As in TemplateTraits. Empty if there is no template.
  std::string_view between_turns() const;

  // Whether the template has a place for tools. If not, Render lists them in a message.
  bool lists_tools() const;

  // `plain_calls`: the reply's calls are read in PlainCallSyntax(), which such a list then teaches.
  // `images` gets those that the messages have marks of.
  // Throws a RequestError, or jinja::OverBudget if the conversation is too long for the template.
  jinja::Rendered Render(const proto::Conversation& conversation, bool with_tools, bool plain_calls,
                         std::vector<ShownImage>* images = nullptr) const;

 private:
  struct Variant {
    Variant(std::string_view text, const json::object& trusted);

    std::string source;
    jinja::Template program;
    TemplateTraits traits;
    ContentParts parts;
  };

  void ReadTemplateFile(const std::filesystem::path& path, std::optional<Variant>& variant) const;
  void ReadTemplates(const json::value& entry);

  json::object trusted_;   // The variables that no request sets.
  json::object defaults_;  // Of those that one may.
  std::optional<Variant> default_;
  std::optional<Variant> tool_use_;  // Some models have another for requests with tools.
};

}  // namespace sluice
