// {"name": "weather", "parameters": {"city": "Oslo"}}; {"name": ...}
//
// Nothing marks these as calls but their place, at the start of the reply or after <|python_tag|>,
// and that they name a tool.

#include <optional>
#include <utility>

#include "tokenizer_worker/parsers/json_call.h"

namespace sluice {
namespace {

constexpr std::string_view kPythonTag = "<|python_tag|>";

class Llama3JsonParser : public Parser {
 public:
  explicit Llama3JsonParser(const ParserSetup& setup)
      : output_(&setup.output), next_(&setup.next), tools_(&setup.tools) {
    if (setup.prompt.prefill.empty()) ExpectCall();
  }

  void Feed(std::string_view text) override {
    while (reader_ && !text.empty()) {
      const char c = text[0];
      if (after_call_ && (IsWhitespace(c) || c == ';' || c == ',' || c == '}')) {
        text.remove_prefix(1);
        continue;
      }
      after_call_ = false;
      if (reader_->Step(c)) {
        if (!reader_->started()) held_ += c;
        text.remove_prefix(1);
      } else if (reader_->started()) {
        ExpectCall();
        after_call_ = true;
      } else {
        GiveUp();
      }
    }
    next_->Feed(text);
  }

  void FeedSpecial(std::string_view /*token*/) override {
    if (reader_ && reader_->started()) {
      reader_->Finish(/*cut=*/false);
    } else {
      GiveUp();
    }
    ExpectCall();
  }

  void Finish(bool cut) override {
    if (reader_ && reader_->started()) {
      reader_->Finish(cut);
    } else if (reader_ && !(cut && reader_->plausible())) {
      GiveUp();
    }
    next_->Finish(cut);
  }

 private:
  void ExpectCall() {
    held_.clear();
    reader_.emplace(*output_, tools_);
  }

  void GiveUp() {
    reader_.reset();
    next_->Feed(std::exchange(held_, {}));
  }

  ParsedOutput* output_;
  Parser* next_;
  const json::array* tools_;
  std::optional<JsonCallReader> reader_;
  std::string held_;  // What may be the start of a call.
  bool after_call_ = false;
};

bool Detect(std::string_view chat_template, bool /*has_token*/) {
  return Contains(chat_template, "<|start_header_id|>") &&
         Contains(chat_template, "\"parameters\"");
}

std::unique_ptr<Parser> Make(const ParserSetup& setup) {
  return std::make_unique<Llama3JsonParser>(setup);
}

Format MakeFormat(const FormatSetup& setup, Format answer) {
  if (!setup.prompt.prefill.empty()) return answer;
  Format calls = Sequence({Choice({Space(), Literal(setup.spell(kPythonTag))}),
                           Calls(setup, JsonCall(setup.tools, "parameters"), Literal("; "))});
  if (setup.answer == FormatSetup::Answer::kNone) return calls;
  if (setup.answer == FormatSetup::Answer::kAnyText) {
    // Text that starts with a brace could be an unchecked call.
    answer = Optional(Sequence({Space(), Regex(R"([^{ \t\r\n\x01])"), std::move(answer)}));
  }
  return Choice({std::move(calls), std::move(answer)});
}

}  // namespace

Syntax Llama3JsonSyntax() {
  return {.detect = Detect, .make = Make, .markers = {kPythonTag}, .format = MakeFormat};
}

}  // namespace sluice
