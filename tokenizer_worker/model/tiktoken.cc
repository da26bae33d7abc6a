#include "tokenizer_worker/model/tiktoken.h"

#include <openssl/evp.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/unordered/unordered_flat_set.hpp>
#include <charconv>
#include <map>

#include "common/text_file.h"
#include "tokenizer_worker/bpe/spelling.h"
#include "tokenizer_worker/model/json_fields.h"

namespace sluice {
namespace {

constexpr int kNumControlTokens = 256;

// Runs of Han are words, and other letters split where their case changes. The makers intersect
// classes, which PCRE2 cannot, so the letters are here all but the other categories. Its plain
// \p{Han} would take in the punctuation that is written with that script.
std::string SplitPattern() {
  constexpr std::string_view kNoLetter = R"(\p{sc:Han}\p{N}\p{P}\p{S}\p{Z}\p{C})";
  return fmt::format(R"(\p{{sc:Han}}+|{0}{1}*{2}+{3}|{0}{1}+{2}*{3}|\p{{N}}{{1,3}})"
                     R"(| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                     R"([^\r\n\p{L}\p{N}]?)", fmt::format(R"([^\p{{Ll}}{}])", kNoLetter),
                     fmt::format(R"([^\p{{Lu}}\p{{Lt}}{}])", kNoLetter),
                     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)");
}

// Empty if it is not Base64.
std::string DecodeBase64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  const auto padding = static_cast<int>(std::ranges::count(text, '='));
  bytes.resize(std::max(size - padding, 0));
  return bytes;
}

// In the order of their ranks, and in GPT-2's alphabet.
std::vector<std::string> ReadTokens(std::string_view text) {
  std::vector<std::string> tokens;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty()) continue;
    const std::string_view encoded = line.substr(0, line.find(' '));
    const std::string bytes = DecodeBase64(encoded);
    if (bytes.empty() || line.substr(encoded.size()) != fmt::format(" {}", tokens.size())) {
      throw Error("line {} is not a token in Base64 and the rank {}: download the file again",
                  number, tokens.size());
    }
    tokens.push_back(ByteLevelSpelling(bytes));
  }
  return tokens;
}

// tiktoken joins the two neighbours that make the token of lowest rank. Merging only ever reaches
// a token by one of its cuts, so the order among those does not matter.
json::object ModelOf(const std::vector<std::string>& tokens) {
  const boost::unordered_flat_set<std::string_view> known(tokens.begin(), tokens.end());
  if (known.size() < tokens.size()) throw Error("a token has two ranks");
  for (int byte = 0; byte < 256; ++byte) {
    if (!known.contains(ByteLevelSpelling(std::string(1, static_cast<char>(byte)))))
      throw Error("the byte {} has no token: download the file again", byte);
  }
  json::object vocab(tokens.size());
  json::array merges;
  for (const std::string_view token : tokens) {
    vocab.emplace(token, vocab.size());
    for (size_t cut = 1; cut < token.size(); ++cut) {
      if (known.contains(token.substr(0, cut)) && known.contains(token.substr(cut)))
        merges.emplace_back(fmt::format("{} {}", token.substr(0, cut), token.substr(cut)));
    }
  }
  json::object model{{"type", "BPE"}, {"ignore_merges", true}};
  model["vocab"] = std::move(vocab);
  model["merges"] = std::move(merges);
  return model;
}

// They follow the ranks. All are special, whatever the settings say: the makers' encoder finds none
// in a message's text.
json::array ControlTokens(const json::object& settings, TokenId first) {
  std::map<TokenId, std::string> names;
  for (const auto& [key, token] :
       AsObject(Field(settings, "added_tokens_decoder"), "added_tokens_decoder")) {
    TokenId id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    names[AsTokenId(id, key)] = StringField(AsObject(token, key), "content");
  }
  if (!names.empty() && names.begin()->first != first) {
    throw Error(
        "its added tokens start at {}, but tiktoken.model has {} ranks: download both again",
        names.begin()->first, first);
  }
  for (TokenId id = first; id < first + kNumControlTokens; ++id)
    names.try_emplace(id, fmt::format("<|reserved_token_{}|>", id));
  json::array tokens;
  for (const auto& [id, name] : names) {
    tokens.push_back(json::object{
        {"id", id}, {"content", name}, {"special", true}, {"opens_tag", name == "<|open|>"}});
  }
  return tokens;
}

}  // namespace

bool HasKimiTokenizer(std::string_view model_type, const json::object& settings) {
  const json::value* classes = FindField(settings, "auto_map");
  return model_type.starts_with("kimi") ||
         (classes != nullptr &&
          json::serialize(*classes).find("tokenization_kimi.") != std::string::npos);
}

json::object ReadTiktoken(const std::filesystem::path& path, std::string_view model_type,
                          const json::object& settings) {
  if (!HasKimiTokenizer(model_type, settings)) {
    throw Error(
        "{} does not say how text is split, and Sluice knows only Kimi's way: put a tokenizer.json "
        "beside it",
        path.string());
  }
  const std::string text = ReadTextFile(path);
  const std::vector<std::string> tokens = InFile(path, [&] { return ReadTokens(text); });
  json::object file = ParseJson(R"({
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
          {"type": "TiktokenSlices"},
          {"type": "Split", "behavior": "Isolated"},
          {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
      "decoder": {"type": "ByteLevel"}})",
                                "the tokenizer")
                          .as_object();
  file["pre_tokenizer"].at("pretokenizers").at(1).as_object()["pattern"] = {
      {"Regex", SplitPattern()}};
  file["model"] = InFile(path, [&] { return ModelOf(tokens); });
  file["added_tokens"] = InFile(path.parent_path() / "tokenizer_config.json", [&] {
    return ControlTokens(settings, static_cast<TokenId>(tokens.size()));
  });
  return file;
}

}  // namespace sluice
