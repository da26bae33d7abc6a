#include "tokenizer_worker/bpe/pre_tokenizer.h"

#include <utility>

#include "common/utf8.h"
#include "tokenizer_worker/bpe/spelling.h"
#include "tokenizer_worker/jinja/unicode.h"
#include "tokenizer_worker/model/json_fields.h"

namespace sluice {
namespace {

// What "ByteLevel" with use_regex stands for.
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

CompiledRegex ReadPattern(const json::object& step) {
  const json::object& pattern = AsObject(Field(step, "pattern"), "pattern");
  if (pattern.contains("String")) return CompiledRegex::Literal(StringField(pattern, "String"));
  return CompiledRegex(StringField(pattern, "Regex"));
}

// Calls `visit(end, matched)` for each match, and each gap between matches, in order.
template <class Visit>
void ForEachSpan(const CompiledRegex& pattern, std::string_view text, Visit visit) {
  size_t done = 0;
  for (size_t from = 0; from < text.size();) {
    const std::optional<CompiledRegex::Match> match = pattern.Find(text, from);
    if (!match) break;
    if (match->begin > done) visit(match->begin, false);
    visit(match->end, true);
    done = from = match->end;
    if (match->begin == from && from < text.size()) from += FirstChar(text.substr(from)).size;
  }
  if (done < text.size()) visit(text.size(), false);
}

// Calls `visit(begin, end)` for the slices in which programs give a long text to tiktoken. One ends
// after every so many characters, and where a run of spaces, or of others, gets too long.
template <class Visit>
void ForEachSlice(std::string_view text, Visit visit) {
  constexpr size_t kEvery = 400'000;
  constexpr size_t kLongestRun = 25'000;
  size_t begin = 0;
  size_t run = 0;
  bool in_spaces = false;
  for (size_t at = 0, count = 0; text.size() > kLongestRun && at < text.size(); ++count, ++run) {
    const Utf8Char next = FirstChar(text.substr(at));
    const bool is_space = jinja::IsSpace(next.code);
    if (std::exchange(in_spaces, is_space) != is_space) run = 0;
    if (run == kLongestRun || (count > 0 && count % kEvery == 0)) {
      visit(std::exchange(begin, at), at);
      run = 0;
    }
    at += next.size;
  }
  visit(begin, text.size());
}

}  // namespace

PreTokenizer::PreTokenizer(const json::object& file) {
  for (const json::object* step : ComponentSteps(file, "pre_tokenizer", "pretokenizers")) {
    AddStep(*step);
  }
}

void PreTokenizer::AddStep(const json::object& step) {
  const std::string_view type = StringField(step, "type");
  if (byte_level_) throw Error("the pre-tokenizer \"{}\" is not supported after ByteLevel", type);
  if (type == "Split") {
    steps_.emplace_back(Split{ReadPattern(step), ReadBehavior(StringField(step, "behavior")),
                              BoolField(step, "invert", false)});
  } else if (type == "Digits") {
    const bool individual = BoolField(step, "individual_digits", false);
    steps_.emplace_back(Split{CompiledRegex(individual ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "TiktokenSlices") {
    steps_.emplace_back(TiktokenSlices{});
  } else if (type == "ByteLevel") {
    byte_level_ = true;
    if (BoolField(step, "add_prefix_space", true)) {
      steps_.emplace_back(Spaces{" ", PrependScheme::kAlways});
    }
    if (BoolField(step, "use_regex", true)) steps_.emplace_back(Split{CompiledRegex(kGpt2Pattern)});
  } else if (type == "Metaspace") {
    const std::string space(StringField(step, "replacement"));
    steps_.emplace_back(Spaces{space, ReadPrependScheme(step)});
    if (BoolField(step, "split", true)) {
      steps_.emplace_back(Split{CompiledRegex::Literal(space), Behavior::kMergedWithNext});
    }
  } else {
    throw Error("the pre-tokenizer \"{}\" is not supported", type);
  }
}

PreTokenizer::Behavior PreTokenizer::ReadBehavior(std::string_view name) {
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  throw Error("the split behavior \"{}\" is not supported", name);
}

template <class Sink>
void PreTokenizer::ForEachPart(const Split& split, std::string_view text, Sink sink) {
  // The part that is being gathered, and whether its last span was a match.
  size_t begin = 0;
  size_t end = 0;
  bool was_match = false;
  const auto flush = [&] {
    if (begin < end && !(was_match && split.behavior == Behavior::kRemoved)) sink(begin, end);
    begin = end;
  };
  ForEachSpan(split.pattern, text, [&](size_t span_end, bool matched) {
    const bool is_match = matched != split.invert;
    const bool joins =
        (split.behavior == Behavior::kMergedWithPrevious && !was_match && is_match) ||
        (split.behavior == Behavior::kMergedWithNext && was_match && !is_match) ||
        (split.behavior == Behavior::kContiguous && was_match == is_match);
    if (!joins) flush();
    end = span_end;
    was_match = is_match;
  });
  flush();
}

void PreTokenizer::ForEachWord(std::string_view text, bool at_start, const WordSink& sink) const {
  if (!text.empty()) Run(0, text, at_start, sink);
}

void PreTokenizer::Run(size_t step, std::string_view text, bool at_start,
                       const WordSink& sink) const {
  const auto pass_on = [&](size_t begin, size_t end) {
    Run(step + 1, text.substr(begin, end - begin), at_start && begin == 0, sink);
  };
  if (step == steps_.size()) {
    sink(text);
  } else if (const auto* split = std::get_if<Split>(&steps_[step])) {
    ForEachPart(*split, text, pass_on);
  } else if (std::holds_alternative<TiktokenSlices>(steps_[step])) {
    ForEachSlice(text, pass_on);
  } else {
    const auto& [space, scheme] = std::get<Spaces>(steps_[step]);
    std::string spaced = ReplaceAll(text, " ", space);
    const bool prepends =
        scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && at_start);
    if (prepends && !spaced.starts_with(space)) spaced.insert(0, space);
    Run(step + 1, spaced, at_start, sink);
  }
}

}  // namespace sluice
