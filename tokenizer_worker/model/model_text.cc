#include "tokenizer_worker/model/model_text.h"

#include "common/gguf_names.h"
#include "tokenizer_worker/model/generation_config.h"
#include "tokenizer_worker/model/gguf_text.h"
#include "tokenizer_worker/model/json_fields.h"
#include "tokenizer_worker/model/tokenizer_config.h"

namespace sluice {
namespace {

std::vector<TokenId> Encode(std::string_view text, const ModelText& model) {
  return model.tokenizer.Encode(MarkedText(std::string(text))).value().ids;
}

void ReadGenerationConfig(const json::object& generation, ModelText& model) {
  model.sampling_defaults = ReadSamplingDefaults(generation);
  AppendEosIds(generation, model.eos_ids);
  model.bad_words = ReadBadWords(generation, model.eos_ids);
  model.stop_strings = ReadStopStrings(generation);
  for (const std::string& stop : model.stop_strings) {
    // A special token gives no text in which to find it.
    const std::vector<TokenId> ids = Encode(stop, model);
    if (ids.size() == 1 && model.tokenizer.pieces().is_special(ids[0]))
      model.eos_ids.push_back(ids[0]);
  }
  model.unobeyed_keys = UnobeyedKeys(generation);
}

}  // namespace

ModelText LoadModelText(const std::filesystem::path& directory,
                        const proto::TokenizerOptions& options) {
  const std::filesystem::path config_path = directory / "config.json";
  const auto gguf = IsGguf(directory) ? std::optional(GgufText::Read(directory)) : std::nullopt;
  const std::filesystem::path generation_path =
      gguf ? directory : directory / "generation_config.json";
  const json::object config = ReadOptionalJsonFile(config_path);
  const json::object generation = gguf ? gguf->generation : ReadOptionalJsonFile(generation_path);
  const TokenizerConfig tokenizer_config =
      gguf ? TokenizerConfig(gguf->settings) : TokenizerConfig(directory);
  const std::string_view model_type =
      InFile(config_path, [&] { return StringField(config, "model_type", ""); });

  ChatFormat chat_format(directory, tokenizer_config, options);
  const TemplateWords words{chat_format.source(), chat_format.between_turns()};
  const auto from_header = [&] { return Tokenizer(gguf->tokenizer, words); };
  ModelText model{.tokenizer = gguf ? InFile(directory, from_header)
                                    : tokenizer_config.LoadTokenizer(model_type, words),
                  .chat_format = std::move(chat_format)};
  InFile(generation_path, [&] { ReadGenerationConfig(generation, model); });
  model.sampling_defaults.MergeFrom(options.sampling());
  if (options.has_thinking_budget()) model.thinking_budget = options.thinking_budget();
  InFile(config_path, [&] { AppendEosIds(config, model.eos_ids); });
  const std::string_view eos_text = StringField(tokenizer_config.named_tokens(), "eos_token", "");
  const std::vector<TokenId> eos = Encode(eos_text, model);
  if (eos.size() == 1) model.eos_ids.push_back(eos[0]);
  model.reply_syntax = ChooseSyntax(
      {.reasoning = options.reasoning_parser(), .tool_calls = options.tool_call_parser()},
      model.chat_format.source(),
      [&](std::string_view text) { return Encode(text, model).size() == 1; });
  if (!model.reply_syntax.tool_calls && options.tool_call_parser().empty() &&
      !model.chat_format.lists_tools()) {
    model.reply_syntax.tool_calls = PlainCallSyntax();
  }
  model.image_options = options.images();
  model.infill_format = InfillFormat::Find(model.tokenizer);
  return model;
}

}  // namespace sluice
