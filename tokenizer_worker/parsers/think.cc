// <think>
// Reasoning, only ever at the start of a reply.
// </think>

#include <array>

#include "tokenizer_worker/parsers/marker_search.h"
#include "tokenizer_worker/parsers/parser.h"

namespace sluice {
namespace {

constexpr std::string_view kOpen = "<think>";
constexpr std::string_view kClose = "</think>";
constexpr std::array kOpenTags = {kOpen};
constexpr std::array kCloseTags = {kClose};

class ThinkParser : public Parser {
 public:
  explicit ThinkParser(const ParserSetup& setup) : output_(&setup.output), next_(&setup.next) {
    const std::string_view opening = Trimmed(setup.prompt.opening);
    const std::string_view prefill = Trimmed(setup.prompt.prefill);
    output_->in_reasoning =
        (opening.ends_with(kOpen) || prefill.starts_with(kOpen)) && !Contains(prefill, kClose);
    at_start_ = prefill.empty() && !opening.ends_with(kClose);
    skip_newlines_ =
        prefill.empty() ? output_->in_reasoning : prefill == kOpen || prefill.ends_with(kClose);
  }

  void Feed(std::string_view text) override {
    while (at_start_ && !text.empty()) {
      std::string other;
      const bool opened = !open_.Step(text[0], other).empty();
      text.remove_prefix(1);
      if (opened) {
        at_start_ = false;
        output_->in_reasoning = skip_newlines_ = true;
      } else if (!other.empty()) {
        at_start_ = false;
        return FeedBody(other.append(open_.Take()).append(text));
      }
    }
    FeedBody(text);
  }

  void FeedSpecial(std::string_view token) override {
    if (token == kOpen || token == kClose) {
      if (token == kOpen ? at_start_ : output_->in_reasoning) Feed(token);
      return;
    }
    LeaveStart();
    if (!output_->in_reasoning) next_->FeedSpecial(token);
  }

  void Finish(bool cut) override {
    LeaveStart();
    if (output_->in_reasoning) {
      const std::string held = close_.Take();
      if (!Trimmed(held).empty()) output_->Add(Part::Kind::kReasoning, held);
    }
    next_->Finish(cut);
  }

 private:
  void LeaveStart() {
    if (std::exchange(at_start_, false)) FeedBody(open_.Take());
  }

  void FeedBody(std::string_view text) {
    std::string reasoning;
    for (; !text.empty(); text.remove_prefix(1)) {
      if (skip_newlines_ && text[0] == '\n') continue;
      skip_newlines_ = false;
      if (!output_->in_reasoning) break;
      if (!close_.Step(text[0], reasoning).empty()) {
        output_->in_reasoning = false;
        skip_newlines_ = true;
      }
    }
    output_->Add(Part::Kind::kReasoning, reasoning);
    next_->Feed(text);
  }

  ParsedOutput* output_;
  Parser* next_;
  MarkerSearch open_{kOpenTags, kWhitespace};
  MarkerSearch close_{kCloseTags, "\n"};
  bool at_start_;       // The block may yet be opened, even if the template has done so too.
  bool skip_newlines_;  // Those after a tag.
};

}  // namespace

Syntax ThinkSyntax() {
  return {.detect = [](std::string_view chat_template,
                       bool has_token) { return has_token || Contains(chat_template, "think>"); },
          .make = [](const ParserSetup& setup) -> std::unique_ptr<Parser> {
            return std::make_unique<ThinkParser>(setup);
          },
          .markers = {kOpen, kClose}};
}

}  // namespace sluice
