#include "cli/launch/agents.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <cstdlib>

#include "common/json.h"
#include "common/platform/process.h"

namespace sluice::launch {
namespace {

// Variables that start so hold the key of a model provider, or send requests to one. The general
// credentials of a cloud stay: the commands that the agent runs may need them.
constexpr auto kProviderPrefixes = std::to_array<std::string_view>({
    "ANTHROPIC_",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_OPENAI_",
    "CLAUDE_CODE_OAUTH_",
    "CLAUDE_CODE_USE_ANTHROPIC_",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
    "CODEX_ACCESS_TOKEN",
    "CODEX_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "OPENAI_",
    "OPENCODE_API_KEY",
    "OPENROUTER_API_KEY",
});

std::vector<std::string> ProviderVariables() {
  std::vector<std::string> names;
  for (const auto& variable : Environment()) {
    const std::string& name = variable.first;
    if (std::ranges::any_of(kProviderPrefixes,
                            [&](std::string_view prefix) { return name.starts_with(prefix); })) {
      names.push_back(name);
    }
  }
  std::ranges::sort(names);
  return names;
}

// Agents keep this much of the context free, and their own 32,000 could be all of it.
int64_t ReplyTokens(const Server& server) {
  return std::clamp<int64_t>(server.context_tokens / 4, 1, 32'000);
}

Invocation ClaudeCode(const Server& server) {
  Invocation invocation{
      .command = {"claude"},
      .install_hint = "install Claude Code with `npm install -g @anthropic-ai/claude-code`",
      .variables = {{"ANTHROPIC_BASE_URL", server.url},
                    // Or the provider and keys of a settings file would win over these variables.
                    {"CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST", "1"},
                    {"CLAUDE_CODE_MAX_CONTEXT_TOKENS", std::to_string(server.context_tokens)}},
      // ANTHROPIC_API_KEY would have to be approved, and the answer is saved in the user's files.
      .key_variable = "ANTHROPIC_AUTH_TOKEN"};
  for (const char* name :
       {"ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL",
        "ANTHROPIC_DEFAULT_HAIKU_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"}) {
    invocation.variables.emplace_back(name, server.model);
  }
  const auto unless_set = [&](const char* name, const std::string& value) {
    if (std::getenv(name) == nullptr) invocation.variables.emplace_back(name, value);
  };
  unless_set("CLAUDE_CODE_MAX_OUTPUT_TOKENS", std::to_string(ReplyTokens(server)));
  unless_set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
  // Each tool that is loaded later changes the start of the prompt, and costs a whole prefill.
  unless_set("ENABLE_TOOL_SEARCH", "false");
  return invocation;
}

Invocation Codex(const Server& server) {
  Invocation invocation{.command = {"codex"},
                        .install_hint = "install Codex with `npm install -g @openai/codex`",
                        .key_variable = "CODEX_SLUICE_API_KEY"};
  // The values are TOML, which spells strings and numbers as JSON does.
  const json::object settings{{"model", server.model},
                              {"model_context_window", server.context_tokens},
                              {"model_provider", "sluice"},
                              {"model_providers.sluice.name", "Sluice"},
                              {"model_providers.sluice.base_url", server.url + "/v1"},
                              {"model_providers.sluice.wire_api", "responses"},
                              {"model_providers.sluice.env_key", invocation.key_variable}};
  for (const auto& [name, value] : settings) {
    invocation.command.emplace_back("-c");
    invocation.command.push_back(std::string(name) + "=" + json::serialize(value));
  }
  return invocation;
}

Invocation OpenCode(const Server& server) {
  Invocation invocation{.command = {"opencode"},
                        .install_hint = "install OpenCode with `npm install -g opencode-ai`",
                        .key_variable = "OPENCODE_SLUICE_API_KEY"};
  json::object model{
      {"name", server.model},
      {"tool_call", true},
      {"limit", json::object{{"context", server.context_tokens}, {"output", ReplyTokens(server)}}}};
  if (server.sees_images) {
    model["attachment"] = true;
    model["modalities"] =
        json::object{{"input", json::array{"text", "image"}}, {"output", json::array(1, "text")}};
  }
  const json::object provider{
      {"name", "Sluice"},
      {"npm", "@ai-sdk/openai-compatible"},
      {"options", json::object{{"baseURL", server.url + "/v1"},
                               {"apiKey", "{env:" + invocation.key_variable + "}"}}},
      {"models", json::object{{server.model, model}}}};
  const json::object config{{"provider", json::object{{"sluice", provider}}},
                            {"enabled_providers", json::array{"sluice"}},
                            {"model", "sluice/" + server.model},
                            {"small_model", "sluice/" + server.model}};
  invocation.variables.emplace_back("OPENCODE_CONFIG_CONTENT", json::serialize(config));
  return invocation;
}

}  // namespace

std::string WarnOfShortContext(std::string_view agent, const Server& server) {
  // Its instructions and tools: see docs/agents.md.
  const int64_t first_prompt = agent == "claude" ? 27'000 : agent == "codex" ? 13'000 : 10'000;
  if (server.context_tokens > first_prompt) return {};
  return fmt::format(
      "the first prompt of {} has up to about {} tokens, but the context of {} holds {}, so every "
      "request may be refused. Serve a model with a longer context, such as Qwen/Qwen3-4B, or give "
      "this one more with --max-model-len or --kv-cache-tokens if it allows that",
      agent, first_prompt, server.model, server.context_tokens);
}

Invocation PlanInvocation(std::string_view agent, const Server& server,
                          const std::vector<std::string>& arguments) {
  Invocation invocation = agent == "claude"  ? ClaudeCode(server)
                          : agent == "codex" ? Codex(server)
                                             : OpenCode(server);
  invocation.command.insert(invocation.command.end(), arguments.begin(), arguments.end());
  invocation.cleared = ProviderVariables();
  invocation.key = server.api_key;
  return invocation;
}

}  // namespace sluice::launch
