#include "tokenizer_worker/model/gguf_text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "common/gguf_header.h"
#include "common/gguf_names.h"
#include "tokenizer_worker/bpe/spelling.h"
#include "tokenizer_worker/model/gguf_splitting.h"
#include "tokenizer_worker/model/json_fields.h"

namespace sluice {
namespace {

enum TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kFiller, kByte };

// A header has one id for the end, so the others of each family are found by name.
constexpr auto kEndNames = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|return|>",
     "<|call|>", "</s>", "<eos>", "<turn|>", "<|tool_response>"});

std::string Key(std::string_view name) { return fmt::format("tokenizer.ggml.{}", name); }

class Vocabulary {
 public:
  explicit Vocabulary(const json::object& metadata)
      : metadata_(metadata), tokens_(AsArray(Field(metadata, Key("tokens")), Key("tokens"))) {
    if (const json::array* types = ForEachToken("token_type")) {
      for (const json::value& type : *types)
        types_.push_back(AsTokenId(type, "tokenizer.ggml.token_type"));
    }
    types_.resize(tokens_.size(), kNormal);
  }

  TokenId size() const { return static_cast<TokenId>(tokens_.size()); }
  std::string_view text(TokenId id) const { return AsString(tokens_[id], "tokenizer.ggml.tokens"); }
  int type(TokenId id) const { return types_[id]; }
  bool is_added(TokenId id) const {
    return type(id) == kUnknown || type(id) == kControl || type(id) == kUserDefined;
  }

  // Such as "bos". Nothing if the header has none.
  std::optional<TokenId> Named(std::string_view role) const {
    const std::string key = Key(fmt::format("{}_token_id", role));
    const json::value* value = FindField(metadata_, key);
    if (value == nullptr || *value == -1 || *value == 0xFFFFFFFF) return std::nullopt;
    const TokenId id = AsTokenId(*value, key);
    if (id >= size()) throw Error("\"{}\" is {}, but there are {} tokens", key, id, size());
    return id;
  }

  // Null if the header has no such list.
  const json::array* ForEachToken(std::string_view name) const {
    const json::value* list = FindField(metadata_, Key(name));
    if (list == nullptr) return nullptr;
    if (AsArray(*list, Key(name)).size() != tokens_.size())
      throw Error("\"{}\" must have an entry for each token", Key(name));
    return &list->get_array();
  }

 private:
  const json::object& metadata_;
  const json::array& tokens_;
  std::vector<int> types_;
};

// SentencePiece joins whichever neighbours make the token with the best score.
json::array MergesByScore(const Vocabulary& vocabulary, const json::object& ids) {
  const json::array* scores = vocabulary.ForEachToken("scores");
  std::vector<std::tuple<double, TokenId, size_t>> cuts;
  for (TokenId id = 0; id < vocabulary.size(); ++id) {
    if (vocabulary.type(id) != kNormal) continue;
    const double score =
        scores != nullptr && (*scores)[id].is_number() ? (*scores)[id].to_number<double>() : 0;
    if (std::isnan(score)) throw Error("\"{}\" holds a NaN", Key("scores"));
    constexpr size_t kLongestToken = 1024;  // The search is quadratic.
    const std::string_view text = vocabulary.text(id);
    for (size_t at = 1; at < text.size() && text.size() <= kLongestToken; ++at) {
      if (ids.contains(text.substr(0, at)) && ids.contains(text.substr(at)))
        cuts.emplace_back(-score, id, at);
    }
  }
  std::ranges::sort(cuts);
  json::array merges;
  for (const auto& [cost, id, at] : cuts) {
    const std::string_view text = vocabulary.text(id);
    merges.emplace_back(json::array{text.substr(0, at), text.substr(at)});
  }
  return merges;
}

// For a vocabulary whose spaces are "▁", and which has a token for each byte.
void AddMetaspaceSteps(bool prefix, json::object& file) {
  const auto replace = [](std::string_view from, std::string_view to) {
    return json::object{
        {"type", "Replace"}, {"pattern", json::object{{"String", from}}}, {"content", to}};
  };
  json::array normalizers;
  if (prefix) normalizers.emplace_back(json::object{{"type", "Prepend"}, {"prepend", kMetaspace}});
  normalizers.emplace_back(replace(" ", kMetaspace));
  const json::array decoders = {
      replace(kMetaspace, " "), json::object{{"type", "ByteFallback"}},
      json::object{{"type", "Fuse"}},
      json::object{{"type", "Strip"}, {"content", " "}, {"start", prefix ? 1 : 0}, {"stop", 0}}};
  file["normalizer"] = {{"type", "Sequence"}, {"normalizers", normalizers}};
  file["decoder"] = {{"type", "Sequence"}, {"decoders", decoders}};
}

void AddByteLevelSteps(const GgufSplitting& splitting, bool nfc, json::object& file) {
  json::array steps;
  for (const std::string& pattern : splitting.patterns) {
    steps.emplace_back(json::object{{"type", "Split"},
                                    {"pattern", json::object{{"Regex", pattern}}},
                                    {"behavior", "Isolated"}});
  }
  steps.emplace_back(json::object{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", splitting.ends_as_gpt2}});
  if (nfc) file["normalizer"] = json::object{{"type", "NFC"}};
  file["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  file["decoder"] = json::object{{"type", "ByteLevel"}};
}

json::object Frame(std::optional<TokenId> start, std::optional<TokenId> end) {
  json::array items;
  json::object tokens;
  const auto add = [&](std::string_view name, std::optional<TokenId> id) {
    if (!id) return;
    items.emplace_back(json::object{{"SpecialToken", json::object{{"id", name}}}});
    tokens[name].emplace_object()["ids"].emplace_array().emplace_back(*id);
  };
  add("start", start);
  items.emplace_back(json::object{{"Sequence", json::object()}});
  add("end", end);
  return {{"type", "TemplateProcessing"}, {"single", items}, {"special_tokens", tokens}};
}

void RefuseOtherNormalizing(const json::object& metadata) {
  for (const char* name :
       {"remove_extra_whitespaces", "normalizer.lowercase", "normalizer.strip_accents",
        "precompiled_charsmap", "metaspace.prepend_scheme", "dna_auto_tags"}) {
    const json::value* value = FindField(metadata, Key(name));
    if (value != nullptr && *value != false && *value != json::array())
      throw Error("\"{}\" is not supported", Key(name));
  }
}

// Returns whether a text starts with the BOS token.
bool ReadTokenizer(const json::object& metadata, const Vocabulary& vocabulary, json::object& file) {
  const std::string_view kind = StringField(metadata, Key("model"));
  if (kind != "gpt2" && kind != "llama" && kind != "gemma4")
    throw Error("\"{}\" is \"{:.60}\", but must be gpt2, llama or gemma4", Key("model"), kind);
  RefuseOtherNormalizing(metadata);
  json::object ids;
  json::array added;
  ids.reserve(vocabulary.size());
  for (TokenId id = 0; id < vocabulary.size(); ++id) {
    const std::string_view text = vocabulary.text(id);
    if (vocabulary.type(id) != kFiller) ids[text] = id;
    if (!vocabulary.is_added(id) || text.empty()) continue;
    // The converter makes Gemma's markup plain, so that llama.cpp prints it.
    const bool special = vocabulary.type(id) != kUserDefined ||
                         (kind == "gemma4" && text.find('|') != std::string_view::npos);
    added.emplace_back(
        json::object{{"id", id}, {"content", text}, {"special", special}, {"normalized", false}});
  }
  json::object model;
  model["merges"] = kind == "llama" ? MergesByScore(vocabulary, ids)
                                    : AsArray(Field(metadata, Key("merges")), Key("merges"));
  model["vocab"] = std::move(ids);
  bool starts = true;
  if (kind == "gpt2") {
    const GgufSplitting splitting = FindGgufSplitting(StringField(metadata, Key("pre"), ""));
    if (BoolField(metadata, Key("add_space_prefix"), false))
      throw Error("\"{}\" is not supported with gpt2", Key("add_space_prefix"));
    AddByteLevelSteps(splitting, BoolField(metadata, Key("normalizer.nfc"), splitting.nfc), file);
    model["ignore_merges"] = splitting.ignores_merges;
    starts = splitting.starts_with_bos;
  } else {
    AddMetaspaceSteps(BoolField(metadata, Key("add_space_prefix"), kind == "llama"), file);
    model["byte_fallback"] = true;
    if (const auto unknown = vocabulary.Named("unknown"))
      model["unk_token"] = vocabulary.text(*unknown);
  }
  // Gemma needs it, and early files say that it does not.
  starts = kind == "gemma4" || BoolField(metadata, Key("add_bos_token"), starts);
  file["model"] = std::move(model);
  file["added_tokens"] = std::move(added);
  file["post_processor"] = Frame(
      starts ? vocabulary.Named("bos") : std::nullopt,
      BoolField(metadata, Key("add_eos_token"), false) ? vocabulary.Named("eos") : std::nullopt);
  return starts;
}

json::object ReadSettings(const json::object& metadata, const Vocabulary& vocabulary,
                          bool starts_with_bos) {
  json::object settings;
  for (const auto& [role, name] : {std::pair{"bos", "bos_token"},
                                   {"eos", "eos_token"},
                                   {"unknown", "unk_token"},
                                   {"padding", "pad_token"}}) {
    if (const std::optional<TokenId> id = vocabulary.Named(role))
      settings[name] = vocabulary.text(*id);
  }
  const std::string_view bos = StringField(settings, "bos_token", "");
  json::array templates;
  for (const auto& [name, key] : {std::pair{"default", "tokenizer.chat_template"},
                                  {"tool_use", "tokenizer.chat_template.tool_use"}}) {
    std::string source(StringField(metadata, key, ""));
    if (source.empty()) continue;
    // llama.cpp adds it to every prompt, so some who publish files take it out of the template.
    if (starts_with_bos && source.find("bos_token") == std::string::npos &&
        source.find(bos) == std::string::npos)
      source.insert(0, "{{ bos_token }}");
    templates.emplace_back(json::object{{"name", name}, {"template", source}});
  }
  settings["chat_template"] = std::move(templates);
  return settings;
}

json::object ReadGeneration(const json::object& metadata, const Vocabulary& vocabulary) {
  json::array ends;
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const std::optional<TokenId> id = vocabulary.Named(role)) ends.emplace_back(*id);
  }
  // In Gemma's vocabulary, as in Qwen's, "</s>" is only text.
  const bool is_gemma = StringField(metadata, Key("model")) == "gemma4";
  for (TokenId id = 0; id < vocabulary.size(); ++id) {
    if (!vocabulary.is_added(id) || (is_gemma && vocabulary.text(id) == "</s>")) continue;
    if (std::ranges::count(kEndNames, vocabulary.text(id)) > 0) ends.emplace_back(id);
  }
  json::object generation = {{"eos_token_id", ends}};
  if (const json::value* ids = FindField(metadata, Key("suppress_tokens")))
    generation["suppress_tokens"] = *ids;
  // Those that keep their names are obeyed under them, or else reported.
  constexpr std::string_view kSampling = "general.sampling.";
  for (const auto& [key, value] : metadata) {
    if (!key.starts_with(kSampling)) continue;
    std::string_view name = key.substr(kSampling.size());
    if (name == "temp") name = "temperature";
    if (name == "penalty_repeat") name = "repetition_penalty";
    generation[name] = value;
  }
  return generation;
}

}  // namespace

GgufText GgufText::Read(const std::filesystem::path& path) {
  const std::filesystem::path first = GgufParts(path).front();
  const json::object metadata = GgufHeader::Read(first).metadata;
  return InFile(first, [&] {
    const Vocabulary vocabulary(metadata);
    GgufText text;
    const bool starts_with_bos = ReadTokenizer(metadata, vocabulary, text.tokenizer);
    text.settings = ReadSettings(metadata, vocabulary, starts_with_bos);
    text.generation = ReadGeneration(metadata, vocabulary);
    return text;
  });
}

}  // namespace sluice
