#include "frontend/anthropic/request.h"

#include <boost/json/serialize.hpp>

#include "frontend/anthropic/messages.h"
#include "frontend/sampling.h"
#include "frontend/template_options.h"

namespace sluice::frontend::anthropic {
namespace {

constexpr size_t kMaxTools = 4096;

// In the form that chat templates take, which is OpenAI's.
void ParseTools(const Field& field, proto::Conversation& conversation) {
  json::array tools;
  for (const Field& tool : field.Items(kMaxTools)) {
    const Field schema = tool["input_schema"];
    // Anthropic's own tools are known by their type alone, and only to its models.
    if (!schema && tool["type"] && tool["type"].String() != "custom") continue;
    json::object function{{"name", tool["name"].String()}};
    if (tool["name"].is_off()) tool["name"].Invalid("is empty");
    // Some templates fail on a tool with no description.
    function["description"] = tool["description"] ? tool["description"].String() : "";
    function["parameters"] = schema.Object();
    tools.emplace_back(json::object{{"type", "function"}, {"function", std::move(function)}});
  }
  if (!tools.empty()) conversation.set_tools_json(json::serialize(tools));
}

proto::Generate::ToolCalls ParseToolChoice(const Field& choice, bool count_only) {
  if (!choice) return proto::Generate::ANY_NUMBER;
  const std::string type = choice["type"].String();
  if (type == "none") return proto::Generate::NO_CALLS;
  if (type != "auto" && type != "any" && type != "tool") {
    choice["type"].Expected("one of auto, any, tool and none");
  }
  if (type != "auto" && !count_only) {
    choice.Unsupported("cannot force a call here: use the type \"auto\", and ask in the prompt");
  }
  return choice["disable_parallel_tool_use"].Bool() ? proto::Generate::AT_MOST_ONE
                                                    : proto::Generate::ANY_NUMBER;
}

void ParseThinking(const Field& body, proto::Conversation& conversation) {
  ParseReasoningEffort(body["output_config"]["effort"], conversation);
  // In this dialect, an effort does not switch thinking on.
  if (conversation.thinking()) conversation.clear_thinking();
  if (const Field thinking = body["thinking"]) {
    const std::string type = thinking["type"].String();
    if (type != "enabled" && type != "adaptive" && type != "between_tools" && type != "disabled") {
      thinking["type"].Expected("one of enabled, adaptive, between_tools and disabled");
    }
    conversation.set_thinking(type != "disabled");
  }
}

// A last message of the assistant's is a prefill: the reply goes on from its text.
void ChooseWhereReplyStarts(const Field& field, bool count_only,
                            proto::Conversation& conversation) {
  auto& messages = *conversation.mutable_messages();
  const auto last_is_assistant = [&] {
    return !messages.empty() && messages.rbegin()->role() == "assistant";
  };
  if (last_is_assistant() && !messages.rbegin()->tool_calls().empty()) {
    if (count_only) return;
    field.Invalid("ends with a `tool_use` block: add a user message with its `tool_result`");
  }
  if (last_is_assistant() && messages.rbegin()->content().empty()) messages.RemoveLast();
  if (messages.empty()) field.Invalid("has no content, but needs a message to reply to");
  conversation.set_continue_final_message(last_is_assistant());
  conversation.set_add_generation_prompt(!last_is_assistant());
}

// All that the prompt depends on.
GenerationRequest ParsePrompt(const Field& body, bool count_only) {
  GenerationRequest generation;
  generation.settings.set_count_only(count_only);
  generation.settings.set_tool_calls(ParseToolChoice(body["tool_choice"], count_only));
  proto::Conversation& conversation = *generation.prompts.emplace_back().mutable_conversation();
  ParseMessages(body, conversation);
  ChooseWhereReplyStarts(body["messages"], count_only, conversation);
  ParseTools(body["tools"], conversation);
  ParseThinking(body, conversation);
  ParseTemplateArguments(body, conversation);
  return generation;
}

}  // namespace

Request ParseMessagesRequest(const Field& body) {
  for (const Field& format : {body["output_config"]["format"], body["output_format"]}) {
    if (format) format.Unsupported("is not supported: ask for JSON in the prompt instead");
  }
  if (const Field servers = body["mcp_servers"]; !servers.is_off()) {
    servers.Unsupported("is not supported: list their tools in `tools`, and run them yourself");
  }
  Request request{.generation = ParsePrompt(body, /*count_only=*/false),
                  .stream = body["stream"].Bool(),
                  .model = body["model"] ? body["model"].String() : ""};
  proto::Generate& settings = request.generation.settings;
  settings.set_max_tokens(body["max_tokens"].Integer(0, INT32_MAX));
  ParseSampling(body, *settings.mutable_sampling());
  ParseStopStrings(body["stop_sequences"], settings);
  return request;
}

GenerationRequest ParseCountRequest(const Field& body) {
  return ParsePrompt(body, /*count_only=*/true);
}

}  // namespace sluice::frontend::anthropic
