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

bool StartsInReasoning(const PromptEnd& prompt) {
  const std::string_view prefill = Trimmed(prompt.prefill);
  return (Trimmed(prompt.opening).ends_with(kOpen) || prefill.starts_with(kOpen)) &&
         !Contains(prefill, kClose);
}

bool MayOpen(const PromptEnd& prompt) {
  return Trimmed(prompt.prefill).empty() && !Trimmed(prompt.opening).ends_with(kClose);
}

class ThinkParser : public Parser {
 public:
  explicit ThinkParser(const ParserSetup& setup) : output_(&setup.output), next_(&setup.next) {
    const std::string_view prefill = Trimmed(setup.prompt.prefill);
    output_->in_reasoning = StartsInReasoning(setup.prompt);
    at_start_ = MayOpen(setup.prompt);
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

Format MakeFormat(const FormatSetup& setup, Format answer) {
  Format rest = Sequence({AnyText({kClose}), Literal(setup.spell(kClose))});
  if (StartsInReasoning(setup.prompt)) return Sequence({std::move(rest), std::move(answer)});
  if (!MayOpen(setup.prompt)) return answer;
  Format block = Sequence({Space(), Literal(setup.spell(kOpen)), std::move(rest)});
  return Sequence({Optional(std::move(block)), std::move(answer)});
}

std::optional<ReasoningMarks> Marks(const FormatSetup& setup) {
  const bool open = StartsInReasoning(setup.prompt);
  if (!open && !MayOpen(setup.prompt)) return std::nullopt;
  return ReasoningMarks{.opening = open ? "" : setup.spell(kOpen),
                        .closing = std::string(kClose),
                        .endings = {std::string(kClose) + "\n\n"}};
}

}  // namespace

Syntax ThinkSyntax() {
  return {.detect = [](std::string_view chat_template,
                       bool has_token) { return has_token || Contains(chat_template, "think>"); },
          .make = [](const ParserSetup& setup) -> std::unique_ptr<Parser> {
            return std::make_unique<ThinkParser>(setup);
          },
          .markers = {kOpen, kClose},
          .format = MakeFormat,
          .reasoning_marks = Marks};
}

}  // namespace sluice
