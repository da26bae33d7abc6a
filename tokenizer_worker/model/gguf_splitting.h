#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sluice {

// What a GGUF header only names: how the model's makers cut text into words.
struct GgufSplitting {
  std::vector<std::string> patterns;  // One after the other.
  bool ends_as_gpt2 = false;          // Its pattern comes last.
  // Unless the header says otherwise.
  bool nfc = false;
  bool starts_with_bos = false;
  bool ignores_merges = false;  // For a word that is a token.
};

// Throws an Error for a value of tokenizer.ggml.pre that it does not know.
GgufSplitting FindGgufSplitting(std::string_view name);

}  // namespace sluice
