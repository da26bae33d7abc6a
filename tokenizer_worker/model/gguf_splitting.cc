#include "tokenizer_worker/model/gguf_splitting.h"

#include <map>

#include "common/error.h"

namespace sluice {
namespace {

constexpr std::string_view kContraction = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
constexpr std::string_view kLead = R"([^\r\n\p{L}\p{N}]?)";
constexpr std::string_view kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDigit = R"(\p{N})";
constexpr std::string_view kThreeDigits = R"(\p{N}{1,3})";

// A word is a run of `letters`.
std::string ByLetters(std::string_view letters, std::string_view number) {
  return fmt::format(R"({0}|{1}[{2}]+|{3}| ?[^\s{2}\p{{N}}]+[\r\n]*|{4})", kContraction, kLead,
                     letters, number, kSpaces);
}

// A word also ends where a capital follows a small letter.
std::string ByCase(std::string_view ending, std::string_view number) {
  constexpr std::string_view kUpper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  constexpr std::string_view kLower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})",
                     kLead, kUpper, kLower, ending, number, kSpaces);
}

}  // namespace

GgufSplitting FindGgufSplitting(std::string_view name) {
  const GgufSplitting llama3 = {.patterns = {ByLetters(R"(\p{L})", kThreeDigits)},
                                .starts_with_bos = true,
                                .ignores_merges = true};
  const GgufSplitting qwen2 = {.patterns = {ByLetters(R"(\p{L})", kDigit)}, .nfc = true};
  const GgufSplitting tekken = {
      .patterns = {ByCase("", kDigit)}, .starts_with_bos = true, .ignores_merges = true};
  const GgufSplitting digits = {.patterns = {std::string(kDigit)}, .ends_as_gpt2 = true};
  const std::map<std::string_view, GgufSplitting> known = {
      {"dbrx", {.patterns = llama3.patterns}},
      {"deepseek-r1-qwen", qwen2},
      {"gpt-2", {.ends_as_gpt2 = true}},
      {"gpt-4o",
       {.patterns = {ByCase(fmt::format("{}?", kContraction), kThreeDigits)},
        .ignores_merges = true}},
      {"llama-bpe", llama3},
      {"llama-v3", llama3},
      {"llama3", llama3},
      {"pixtral", tekken},
      {"qwen2", qwen2},
      {"qwen35", {.patterns = {ByLetters(R"(\p{L}\p{M})", kDigit)}, .nfc = true}},
      {"refact", digits},
      {"smaug-bpe", {.patterns = llama3.patterns}},
      {"smollm", digits},
      {"starcoder", digits},
      {"tekken", tekken}};
  if (const auto found = known.find(name); found != known.end()) return found->second;
  std::string names;
  for (const auto& [other, splitting] : known)
    names += fmt::format("{}{}", names.empty() ? "" : ", ", other);
  throw Error("the pre-tokenizer \"{:.60}\" (tokenizer.ggml.pre) is not supported. Sluice has {}",
              name, names);
}

}  // namespace sluice
