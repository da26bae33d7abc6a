#include "tokenizer_worker/parsers/registry.h"

#include <array>
#include <span>

#include "common/error.h"

namespace sluice {

// Each is defined in its family's file.
Syntax DeepSeekV4CallSyntax(), DeepSeekV4ThoughtSyntax(), Gemma4CallSyntax(), Gemma4ThoughtSyntax(),
    GlmCallSyntax(), GlmThoughtSyntax(), HarmonySyntax(), HermesSyntax(), JambaSyntax(),
    KimiK3Syntax(), Llama3JsonSyntax(), MistralCallSyntax(), MistralThoughtSyntax(),
    NemotronSyntax(), Qwen3CoderSyntax(), ThinkSyntax();

namespace {

struct Entry {
  std::string_view name;  // vLLM's.
  Syntax (*syntax)();
};

// The first that a checkpoint fits is chosen.
constexpr std::array kToolCallParsers = {
    Entry{"openai", HarmonySyntax},
    Entry{"kimi_k3", KimiK3Syntax},
    Entry{"deepseek_v4", DeepSeekV4CallSyntax},
    Entry{"glm47", GlmCallSyntax},
    Entry{"glm45", GlmCallSyntax},
    Entry{"qwen3_coder", Qwen3CoderSyntax},
    Entry{"qwen3_xml", Qwen3CoderSyntax},
    Entry{"hermes", HermesSyntax},
    Entry{"nemotron_json", NemotronSyntax},
    Entry{"jamba", JambaSyntax},
    Entry{"llama3_json", Llama3JsonSyntax},
    Entry{"mistral", MistralCallSyntax},
    Entry{"gemma4", Gemma4CallSyntax},
};
constexpr std::array kReasoningParsers = {
    Entry{"openai_gptoss", HarmonySyntax},
    Entry{"kimi_k3", KimiK3Syntax},
    Entry{"deepseek_v4", DeepSeekV4ThoughtSyntax},
    Entry{"glm45", GlmThoughtSyntax},
    Entry{"glm47", GlmThoughtSyntax},
    Entry{"gemma4", Gemma4ThoughtSyntax},
    Entry{"qwen3", ThinkSyntax},
    Entry{"deepseek_r1", ThinkSyntax},
    Entry{"mistral", MistralThoughtSyntax},
};

}  // namespace

Syntax PlainCallSyntax() { return HermesSyntax(); }

ReplySyntax ChooseSyntax(const ParserNames& names, std::string_view chat_template,
                         const std::function<bool(std::string_view)>& is_token) {
  const auto choose = [&](std::span<const Entry> entries, std::string_view name,
                          std::string_view flag) -> std::optional<Syntax> {
    std::string known;
    for (const Entry& entry : entries) {
      Syntax syntax = entry.syntax();
      if (name.empty() ? syntax.detect(chat_template, is_token(syntax.markers[0]))
                       : name == entry.name) {
        return syntax;
      }
      known.append(entry.name).append(", ");
    }
    if (name.empty() || name == "none") return std::nullopt;
    throw Error("{} \"{}\" is not known: use one of {}none", flag, name, known);
  };
  return {.reasoning = choose(kReasoningParsers, names.reasoning, "--reasoning-parser"),
          .tool_calls = choose(kToolCallParsers, names.tool_calls, "--tool-call-parser")};
}

}  // namespace sluice
