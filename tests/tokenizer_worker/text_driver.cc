// Gives the Python tests the tokenizer worker's view of a model folder. Each line of standard input
// is a JSON request, and gets a line of JSON in reply:
//
//   {"text": ...} or {"messages": ..., "tools": ..., "arguments": ...}: the prompt's tokens
//   {"decode": [ids]}: their text
//   a prompt with "steps": [[ids]...] and "finish": the reply, had the rank sent those tokens

#include <boost/json/serialize.hpp>
#include <ctime>
#include <iostream>

#include "tokenizer_worker/bpe/detokenizer.h"
#include "tokenizer_worker/requests/admission.h"
#include "tokenizer_worker/requests/reply.h"
#include "tokenizer_worker/requests/request_error.h"

namespace sluice {
namespace {

proto::Message ReadMessage(const json::object& source) {
  const auto text = [](const json::object& object, const char* key) {
    return std::string(StringField(object, key));
  };
  proto::Message message;
  message.set_role(text(source, "role"));
  message.set_content(text(source, "content"));
  if (source.contains("reasoning_content"))
    message.set_reasoning(text(source, "reasoning_content"));
  if (source.contains("name")) message.set_name(text(source, "name"));
  if (source.contains("tool_call_id")) message.set_tool_call_id(text(source, "tool_call_id"));
  if (const json::value* calls = FindField(source, "tool_calls")) {
    for (const json::value& item : calls->as_array()) {
      const json::object& function = item.at("function").as_object();
      proto::ToolCall& call = *message.add_tool_calls();
      call.set_id(text(item.as_object(), "id"));
      call.set_name(text(function, "name"));
      const json::value& arguments = function.at("arguments");
      call.set_arguments_json(arguments.is_string() ? text(function, "arguments")
                                                    : json::serialize(arguments));
    }
  }
  return message;
}

proto::Generate ReadPrompt(const json::object& source) {
  proto::Generate request;
  if (source.contains("text")) {
    request.set_text(std::string(StringField(source, "text")));
    return request;
  }
  proto::Conversation& conversation = *request.mutable_conversation();
  conversation.set_add_generation_prompt(true);
  for (const json::value& message : source.at("messages").as_array()) {
    *conversation.add_messages() = ReadMessage(message.as_object());
  }
  if (const json::value* tools = FindField(source, "tools")) {
    conversation.set_tools_json(json::serialize(*tools));
  }
  if (const json::value* arguments = FindField(source, "arguments")) {
    conversation.set_template_arguments_json(json::serialize(*arguments));
  }
  conversation.set_continue_final_message(BoolField(source, "continue", false));
  if (source.contains("thinking")) conversation.set_thinking(BoolField(source, "thinking", false));
  conversation.set_reasoning_effort(std::string(StringField(source, "effort", "")));
  proto::Generate::ToolCalls calls{};
  proto::Generate::ToolCalls_Parse(std::string(StringField(source, "calls", "ANY_NUMBER")), &calls);
  request.set_tool_calls(calls);
  if (BoolField(source, "forced", false)) {
    request.set_call_required(true);
    for (const json::value& tool : source.at("tools").as_array()) {
      const json::object& function = tool.at("function").as_object();
      proto::CallableTool& callable = *request.add_callable_tools();
      callable.set_name(std::string(StringField(function, "name")));
      callable.mutable_parameters()->set_json(json::serialize(function.at("parameters")));
    }
  }
  if (const json::value* stops = FindField(source, "stop")) {
    for (const json::value& stop : stops->as_array())
      request.add_stop_strings(std::string(stop.as_string()));
  }
  return request;
}

json::array PartsOf(const proto::Delta& delta) {
  json::array parts;
  for (const proto::Part& part : delta.parts()) {
    if (part.has_text()) parts.push_back(json::array{"text", part.text()});
    if (part.has_reasoning()) parts.push_back(json::array{"reasoning", part.reasoning()});
    if (part.has_tool_name()) parts.push_back(json::array{"call", part.tool_name()});
    if (part.has_arguments()) parts.push_back(json::array{"arguments", part.arguments()});
  }
  return parts;
}

json::object Play(Reply reply, const json::object& source) {
  const json::array& steps = source.at("steps").as_array();
  const bool cut = StringField(source, "finish") == "length";
  proto::Events events;
  const std::clock_t start = std::clock();
  for (const json::value& step : steps) {
    proto::SequenceOutput output;
    for (const json::value& id : step.as_array()) output.add_token_ids(AsTokenId(id, "steps"));
    if (&step == &steps.back()) {
      output.set_finish_reason(cut ? proto::FINISH_REASON_LENGTH : proto::FINISH_REASON_STOP);
    }
    if (reply.Advance(output, events)) break;
  }
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  json::array deltas;
  for (const proto::Event& event : events.events()) {
    if (event.has_delta()) deltas.push_back(PartsOf(event.delta()));
  }
  const proto::Finished& finished = events.events().rbegin()->finished();
  return {{"deltas", deltas},
          {"finish", finished.reason() == proto::FINISH_REASON_LENGTH ? "length" : "stop"},
          {"stop_string", finished.stop_string()},
          {"tokens", finished.completion_tokens()},
          {"reasoning_tokens", finished.reasoning_tokens()},
          {"seconds", seconds}};
}

json::object Encode(const ModelText& model, const json::object& source) {
  proto::ModelLimits limits;
  limits.set_vocab_size(kMaxTokenId);
  limits.set_max_model_len(static_cast<uint32_t>(NumberField(source, "context").value_or(1e9)));
  limits.set_max_context(limits.max_model_len());
  const proto::Generate request = ReadPrompt(source);
  const std::clock_t start = std::clock();  // Processor time, which a busy machine does not add to.
  const Admitted admitted = Admit(request, model, limits);
  if (source.contains("steps")) return Play(Reply(request, admitted, model), source);
  const proto::Submit& submit = admitted.submit;
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  const auto list = [](const auto& items) { return json::array(items.begin(), items.end()); };
  return {{"ids", list(submit.prompt_ids())},
          {"boundaries", list(submit.boundaries())},
          {"stop_ids", list(submit.stop_token_ids())},
          {"format", submit.constraint().format_json()},
          {"temperature", submit.sampling().temperature()},
          {"seconds", seconds}};
}

json::object Decode(const ModelText& model, const json::array& ids) {
  Detokenizer detokenizer(model.tokenizer.pieces(), {});
  std::string text;
  for (const json::value& id : ids) detokenizer.Append(AsTokenId(id, "decode"), text);
  detokenizer.Finish(text);
  return {{"text", text}};
}

json::object Answer(const ModelText& model, const std::string& line) {
  try {
    const json::value request = ParseJson(line, "the request");
    if (const json::value* ids = FindField(request.as_object(), "decode")) {
      return Decode(model, ids->as_array());
    }
    return Encode(model, request.as_object());
  } catch (const RequestError& error) {
    return {{"error", error.what()}, {"kind", proto::Failure::Kind_Name(error.kind())}};
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  if (argc != 2 && argc != 4) {
    std::cerr << "usage: text_driver MODEL_FOLDER [REASONING_PARSER TOOL_CALL_PARSER] < requests\n";
    return 2;
  }
  std::ios::sync_with_stdio(false);
  try {
    sluice::proto::TokenizerOptions parsers;
    if (argc == 4) {
      parsers.set_reasoning_parser(argv[2]);
      parsers.set_tool_call_parser(argv[3]);
    }
    const sluice::ModelText model = sluice::LoadModelText(argv[1], parsers);
    for (std::string line; std::getline(std::cin, line);) {
      std::cout << sluice::json::serialize(sluice::Answer(model, line)) << '\n';
    }
  } catch (const sluice::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
