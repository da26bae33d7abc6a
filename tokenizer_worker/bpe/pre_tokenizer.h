#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/json.h"
#include "tokenizer_worker/bpe/component.h"
#include "tokenizer_worker/bpe/regex.h"

namespace sluice {

// The "pre_tokenizer" of tokenizer.json: Split, Digits, ByteLevel and Metaspace, and our own
// TiktokenSlices. It cuts text into the words that merges stay within.
class PreTokenizer {
 public:
  using WordSink = std::function<void(std::string_view)>;

  explicit PreTokenizer(const json::object& file);

  // Whether the vocabulary is in GPT-2's alphabet. Words are given as plain bytes even so.
  bool byte_level() const { return byte_level_; }

  // `at_start` says that nothing precedes `text` in the prompt.
  void ForEachWord(std::string_view text, bool at_start, const WordSink& sink) const;

 private:
  // What becomes of a match.
  enum class Behavior { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

  struct Split {
    CompiledRegex pattern;
    Behavior behavior = Behavior::kIsolated;
    bool invert = false;
  };

  // Writes each space as `space`, and puts one first if there is none.
  struct Spaces {
    std::string space;
    PrependScheme scheme;
  };

  struct TiktokenSlices {};

  void AddStep(const json::object& step);
  static Behavior ReadBehavior(std::string_view name);
  void Run(size_t step, std::string_view text, bool at_start, const WordSink& sink) const;
  template <class Sink>
  static void ForEachPart(const Split& split, std::string_view text, Sink sink);

  std::vector<std::variant<Split, Spaces, TiktokenSlices>> steps_;
  bool byte_level_ = false;
};

}  // namespace sluice
