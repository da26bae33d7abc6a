#include "tokenizer_worker/parsers/tagged_calls.h"

#include "tokenizer_worker/parsers/marker_search.h"

namespace sluice {
namespace {

using MakeReader = std::function<std::unique_ptr<CallReader>(std::string_view)>;

class TaggedCallParser : public Parser {
 public:
  TaggedCallParser(Parser& next, const CallTags& tags, MakeReader make_reader)
      : next_(&next),
        tags_(tags),
        make_reader_(std::move(make_reader)),
        search_(tags.openers, kWhitespace) {}

  void Feed(std::string_view text) override {
    for (const char c : text) Step(c);
    Flush();
  }

  void FeedSpecial(std::string_view token) override { Feed(token); }

  void Finish(bool cut) override {
    if (reader_ && reader_->started()) {
      reader_->Finish(cut);
    } else if (!cut || !(reader_ || after_call_)) {
      if (!(after_call_ && held_.starts_with("</"))) text_ += held_;
      text_ += search_.Take();
    }
    Flush();
    next_->Finish(cut);
  }

 private:
  void Step(char c) {
    if (reader_ && StepInCall(c)) return;
    if (after_call_ && StepAfterCall(c)) return;
    const std::string_view opener = search_.Step(c, text_);
    if (opener.empty()) return;
    Flush();
    held_ = search_.Take();
    reader_ = make_reader_(opener);
    before_list_ = in_list_ = tags_.list;
  }

  bool StepInCall(char c) {
    if (!IsWhitespace(c) && std::exchange(before_list_, false) && c == '[') {
      held_ += c;
      return true;
    }
    if (reader_->Step(c)) {
      if (!reader_->started()) held_ += c;
      return true;
    }
    after_call_ = reader_->started();
    reader_.reset();
    std::string held = std::exchange(held_, {});
    if (after_call_) return false;
    // Only a tag that was in progress is read again, which keeps the work linear.
    const size_t tag = held.rfind('<');
    const bool in_tag = tag != std::string::npos && held.find('>', tag) == std::string::npos;
    const size_t again = in_tag ? tag : held.size();
    text_.append(held, 0, again);
    for (const char byte : std::string_view(held).substr(again)) search_.Step(byte, text_);
    return false;
  }

  // Drops the closing tag, the space around it, and the brace too many that models may write.
  bool StepAfterCall(char c) {
    if (held_.empty() && (IsWhitespace(c) || c == '}')) return true;
    if (held_.empty() && in_list_ && StepInList(c)) return true;
    if (c == tags_.close[held_.size()]) {
      held_ += c;
      if (held_ == tags_.close) held_.clear();
      return true;
    }
    after_call_ = false;
    for (const char byte : std::exchange(held_, {})) search_.Step(byte, text_);
    return false;
  }

  bool StepInList(char c) {
    in_list_ = c == ',' || c == '{';
    if (c != '{') return c == ',' || c == ']';
    after_call_ = false;
    reader_ = make_reader_(tags_.openers[0]);
    return StepInCall(c);
  }

  void Flush() { next_->Feed(std::exchange(text_, {})); }

  Parser* next_;
  CallTags tags_;
  MakeReader make_reader_;
  MarkerSearch search_;
  std::unique_ptr<CallReader> reader_;
  bool after_call_ = false;
  bool before_list_ = false;
  bool in_list_ = false;
  std::string held_;  // What may be the start of a call or, after one, of the closing tag.
  std::string text_;
};

}  // namespace

std::unique_ptr<Parser> MakeTaggedCallParser(const ParserSetup& setup, const CallTags& tags,
                                             MakeReader make_reader) {
  return std::make_unique<TaggedCallParser>(setup.next, tags, std::move(make_reader));
}

Format CallsOrAnswer(const FormatSetup& setup, const Format& block, Format calls,
                     const Format& text, Format answer) {
  if (setup.answer == FormatSetup::Answer::kAnyText) {
    return Sequence({text, AnyNumberOf(Sequence({block, text}))});
  }
  calls = Sequence({Space(), std::move(calls)});
  if (setup.answer == FormatSetup::Answer::kNone) return calls;
  return Choice({std::move(calls), std::move(answer)});
}

Format TaggedCallFormat(const FormatSetup& setup, Format body, const Format& text, Format answer) {
  const Format call = Sequence({Literal(setup.spell(kCallOpen) + '\n'), std::move(body),
                                Literal('\n' + setup.spell(kCallClose))});
  return CallsOrAnswer(setup, call, Calls(setup, call, Literal("\n")), text, std::move(answer));
}

}  // namespace sluice
