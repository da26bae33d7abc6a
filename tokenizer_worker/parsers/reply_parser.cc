#include "tokenizer_worker/parsers/reply_parser.h"

#include <algorithm>

namespace sluice {
namespace {

class PlainText : public Parser {
 public:
  explicit PlainText(ParsedOutput& output) : output_(&output) {}

  void Feed(std::string_view text) override { output_->Add(Part::Kind::kText, text); }
  void FeedSpecial(std::string_view /*token*/) override {}
  void Finish(bool /*cut*/) override {}

 private:
  ParsedOutput* output_;
};

}  // namespace

ReplyParser::ReplyParser(const ReplySyntax& syntax, PromptEnd prompt, json::array tools,
                         bool one_call_only)
    : prompt_(std::move(prompt)), tools_(std::move(tools)) {
  output_.one_call_only = one_call_only;
  stages_.push_back(std::make_unique<PlainText>(output_));
  const auto add = [&](const Syntax& stage, bool reasoning, bool calls) {
    markers_.insert(markers_.end(), stage.markers.begin(), stage.markers.end());
    stages_.push_back(stage.make({output_, input(), prompt_, tools_, reasoning, calls}));
  };
  const bool calls = syntax.tool_calls && !tools_.empty();
  const bool both = calls && syntax.reasoning && syntax.reasoning->make == syntax.tool_calls->make;
  if (calls && !both) add(*syntax.tool_calls, /*reasoning=*/false, /*calls=*/true);
  if (syntax.reasoning) add(*syntax.reasoning, /*reasoning=*/true, both);
}

bool ReplyParser::IsMarker(std::string_view token) const {
  return std::ranges::find(markers_, token) != markers_.end();
}

}  // namespace sluice
