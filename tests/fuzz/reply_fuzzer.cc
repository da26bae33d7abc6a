// The input is a character whose bits are options, a model's reply, and then perhaps the parameters
// of the tool `f` as a JSON Schema. Every syntax must find the same parts however the reply is
// split, and give each call arguments. What is mended must be JSON, and JSON must not be mended.
#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>

#include "common/error.h"
#include "common/utf8.h"
#include "tests/fuzz/fuzzer.h"
#include "tokenizer_worker/parsers/json_mender.h"
#include "tokenizer_worker/parsers/reply_parser.h"

namespace sluice {
namespace {

enum Option {
  kCut = 1,
  kOneCallOnly = 2,
  kPromptOpensReasoning = 4,
  kCheckedCalls = 8,
  kThinkingBudget = 64
};

constexpr auto kSyntaxes = std::to_array<ParserNames>({{"qwen3", "qwen3_coder"},
                                                       {"qwen3", "jamba"},
                                                       {"qwen3", "llama3_json"},
                                                       {"mistral", "mistral"},
                                                       {"gemma4", "gemma4"},
                                                       {"glm45", "glm47"},
                                                       {"deepseek_v4", "deepseek_v4"},
                                                       {"kimi_k3", "kimi_k3"},
                                                       {"openai_gptoss", "openai"}});
constexpr std::string_view kParameters = R"({"type": "object", "properties": {
  "s": {"type": "string"}, "n": {"type": ["integer", "null"]}, "o": {"type": "object"}}})";

json::array Tools(std::string_view parameters) {
  const json::object function{
      {"name", "f"},
      {"parameters", ParseJson(parameters.empty() ? kParameters : parameters, "parameters")}};
  json::array tools;
  tools.emplace_back(json::object{{"type", "function"}, {"function", function}});
  return tools;
}

// The size of the special token at the start of `text`, or 0.
size_t SpecialSize(const ReplyParser& parser, std::string_view text) {
  if (!text.starts_with('<') && !text.starts_with('[')) return 0;
  const std::string_view tag = text.substr(0, text.substr(0, 16).find_first_of(">]") + 1);
  return (tag.starts_with('[') || Contains(tag, "|")) && parser.IsMarker(tag) ? tag.size() : 0;
}

// Pieces end at a special token, or at the first character's end after `piece_bytes`.
void Feed(ReplyParser& parser, std::string_view text, size_t piece_bytes) {
  while (!text.empty()) {
    size_t size = SpecialSize(parser, text);
    if (size > 0) {
      parser.input().FeedSpecial(text.substr(0, size));
    } else {
      do {
        ++size;
      } while (size < text.size() && SpecialSize(parser, text.substr(size)) == 0 &&
               (size < piece_bytes || (text[size] & 0xC0) == 0x80));
      parser.input().Feed(text.substr(0, size));
    }
    text.remove_prefix(size);
  }
}

std::string Parse(const ParserNames& names, const json::array& tools, int options,
                  std::string_view reply, size_t piece_bytes) {
  const ReplySyntax syntax = ChooseSyntax(names, "", [](std::string_view) { return true; });
  const char* thought = names.reasoning == "kimi_k3" ? "<|open|>think<|sep|>" : "<think>\n";
  const PromptEnd prompt{.opening = (options & kPromptOpensReasoning) != 0 ? thought : ""};
  const ReplyRules rules{.one_call_only = (options & kOneCallOnly) != 0,
                         .checked_calls = (options & kCheckedCalls) != 0,
                         .thinking_budget = (options & kThinkingBudget) != 0};
  ReplyParser parser(syntax, prompt, tools, rules);
  Feed(parser, reply, piece_bytes);
  parser.input().Finish((options & kCut) != 0);
  std::string parts;
  bool after_name = false;
  for (const Part& part : parser.output().parts) {
    CHECK_EQ(after_name, part.kind == Part::Kind::kArguments) << names.tool_calls << parts;
    after_name = part.kind == Part::Kind::kToolName;
    CHECK(IsValidUtf8(part.text)) << names.tool_calls;
    parts += fmt::format("[{}:{}]", static_cast<int>(part.kind), part.text);
  }
  CHECK(!after_name || (options & kCut) != 0) << names.tool_calls << parts;
  return parts;
}

void CheckMending(std::string_view text) {
  const auto error_in = [](std::string_view json_text) {
    boost::system::error_code error;
    json::parse(json_text, error);
    return error;
  };
  const std::optional<std::string> mended = MendJson(text);
  if (!error_in(text)) CHECK_EQ(mended.value_or("nothing"), Trimmed(text));
  // Boost also refuses depth, lone surrogates and huge exponents, which are passed on.
  if (mended && !Contains(text, "\\u")) {
    const auto error = error_in(*mended);
    CHECK(error != json::error::syntax && error != json::error::incomplete &&
          error != json::error::extra_data)
        << *mended;
  }
}

void CompareSplits(int options, std::string_view reply, std::string_view parameters) {
  if (!IsValidUtf8(reply)) return;  // The detokenizer writes nothing else.
  CheckMending(reply);
  json::array tools;
  try {
    tools = Tools(parameters);
  } catch (const Error&) {
    return;
  }
  for (const ParserNames& names : kSyntaxes) {
    const std::string whole = Parse(names, tools, options, reply, reply.size());
    for (const size_t piece_bytes : {1, 5}) {
      CHECK_EQ(whole, Parse(names, tools, options, reply, piece_bytes)) << names.tool_calls;
    }
  }
}

}  // namespace
}  // namespace sluice

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const auto [reply, parameters] = sluice::SplitInput(sluice::AsText(data + 1, size - 1));
  sluice::CompareSplits(data[0], reply, parameters);
  return 0;
}
