#include "tokenizer_worker/model/tokenizer_config.h"

#include <charconv>
#include <map>

#include "common/model_folder.h"
#include "tokenizer_worker/bpe/spelling.h"
#include "tokenizer_worker/model/json_fields.h"
#include "tokenizer_worker/model/tiktoken.h"

namespace sluice {
namespace {

// A token is written as its text, or as an object with that "content".
std::string_view TokenText(const json::value& token, std::string_view name) {
  return token.is_object() ? StringField(token.get_object(), "content") : AsString(token, name);
}

const json::object& ModelOf(const json::object& file) {
  return AsObject(Field(file, "model"), "model");
}

}  // namespace

TokenizerConfig::TokenizerConfig(const std::filesystem::path& directory)
    : directory_(directory), settings_(ReadOptionalJsonFile(directory / "tokenizer_config.json")) {
  InFile(directory / "tokenizer_config.json", [&] { ReadSpecialTokens(settings_); });
  // The map is the older place. Where the newer is in use, the map only fills its gaps.
  const json::object newer =
      settings_.contains("added_tokens_decoder") ? named_tokens_ : json::object();
  const json::object map = ReadOptionalJsonFile(directory / "special_tokens_map.json");
  InFile(directory / "special_tokens_map.json", [&] { ReadSpecialTokens(map); });
  for (const auto& [name, text] : newer) named_tokens_[name] = text;
}

void TokenizerConfig::ReadSpecialTokens(const json::object& source) {
  for (const auto& [name, value] : source) {
    const bool extra = name == "extra_special_tokens" || name == "additional_special_tokens";
    if (extra && value.is_object()) {
      ReadSpecialTokens(value.get_object());
    } else if (extra && value.is_array()) {
      for (const json::value& token : value.get_array()) {
        unnamed_tokens_.emplace_back(TokenText(token, name));
      }
    } else if (name.ends_with("_token") && !name.starts_with("add_") && !value.is_null()) {
      if (value.is_string() || value.is_object()) named_tokens_[name] = TokenText(value, name);
    }
  }
}

Tokenizer TokenizerConfig::LoadTokenizer(std::string_view model_type,
                                         const TemplateWords& words) const {
  const std::filesystem::path path = directory_ / "tokenizer.json";
  // Beside the makers' own file, a tokenizer.json is somebody's conversion.
  if (const auto ranks = directory_ / kTiktokenFile;
      IsPresent(ranks) && (HasKimiTokenizer(model_type, settings_) || !IsPresent(path))) {
    const json::object file = ReadTiktoken(ranks, model_type, settings_);
    return InFile(ranks, [&] { return Tokenizer(file, words); });
  }
  if (!IsPresent(path)) {
    throw Error(
        "{} is missing. If the model has only another form, such as tokenizer.model, transformers' "
        "AutoTokenizer.from_pretrained(folder).save_pretrained(folder) writes it",
        path.string());
  }
  json::object file = ReadJsonFile(path);
  const bool sentencepiece = InFile(path, [&] {
    ReadAddedTokens(file);  // So that a fault in them is not laid to the other file.
    return BoolField(ModelOf(file), "byte_fallback", false);
  });
  InFile(directory_ / "tokenizer_config.json", [&] {
    CompleteAddedTokens(file);
    // For other model types, Mistral among them, transformers ignores this class name.
    if (sentencepiece && (model_type == "llama" || model_type.empty()) &&
        StringField(settings_, "tokenizer_class", "").starts_with("LlamaTokenizer")) {
      ApplyLlamaSpacing(file);
    }
  });
  return InFile(path, [&] { return Tokenizer(file, words); });
}

// The settings may add tokens and change their flags, and a vocabulary entry that they call special
// becomes an added token.
void TokenizerConfig::CompleteAddedTokens(json::object& file) const {
  std::map<std::string, json::object, std::less<>> by_text;
  if (const json::value* listed = FindField(file, "added_tokens")) {
    for (const json::value& token : listed->get_array()) {
      by_text[std::string(TokenText(token, "added_tokens"))] = token.get_object();
    }
  }
  if (const json::value* decoder = FindField(settings_, "added_tokens_decoder")) {
    for (const auto& [key, value] : AsObject(*decoder, "added_tokens_decoder")) {
      TokenId id = -1;
      std::from_chars(key.data(), key.data() + key.size(), id);
      json::object token = AsObject(value, key);
      json::object& known = by_text[std::string(StringField(token, "content"))];
      token["id"] = AsTokenId(known.empty() ? json::value(id) : known["id"], key);
      known = std::move(token);
    }
  }
  const json::value* vocab = FindField(ModelOf(file), "vocab");
  const auto make_special = [&](std::string_view text) {
    if (by_text.contains(text) || vocab == nullptr || !vocab->is_object()) return;
    if (const json::value* id = FindField(vocab->get_object(), text)) {
      by_text[std::string(text)] = {{"id", *id}, {"content", text}, {"special", true}};
    }
  };
  for (const auto& [name, text] : named_tokens_) make_special(text.get_string());
  for (const std::string& text : unnamed_tokens_) make_special(text);

  json::array& tokens = file["added_tokens"].emplace_array();
  for (auto& [text, token] : by_text) tokens.emplace_back(std::move(token));
}

// transformers' LlamaTokenizer takes only the vocabulary from tokenizer.json. It puts a space
// before the prompt, and after each special token too if it is `legacy`.
void TokenizerConfig::ApplyLlamaSpacing(json::object& file) const {
  const bool prefix = BoolField(settings_, "add_prefix_space", true);
  const bool legacy = BoolField(settings_, "legacy", false);
  file.erase("normalizer");
  file["pre_tokenizer"] = {{"type", "Metaspace"},
                           {"replacement", kMetaspace},
                           {"add_prefix_space", prefix},
                           {"prepend_scheme", legacy ? "always" : "first"},
                           {"split", false}};
  file["decoder"] = ParseJson(fmt::format(R"({{"type": "Sequence", "decoders": [
      {{"type": "Replace", "pattern": {{"String": "{}"}}, "content": " "}},
      {{"type": "ByteFallback"}},
      {{"type": "Fuse"}},
      {{"type": "Strip", "content": " ", "start": {}, "stop": 0}}]}})",
                                          kMetaspace, prefix ? 1 : 0),
                              "the decoder");
}

}  // namespace sluice
