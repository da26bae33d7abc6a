#include "frontend/openai/tools.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <set>

namespace sluice::frontend::openai {
namespace {

constexpr size_t kMaxTools = 4096;

// Whether `choice` lets the model call tools.
bool AllowsCalls(const Field& choice) {
  if (!choice) return true;
  if (choice.is_string() && choice.String() != "required") {
    if (choice.String() == "auto") return true;
    if (choice.String() == "none") return false;
    choice.Expected(R"("auto" or "none")");
  }
  choice.Unsupported(R"(can only be "auto" or "none": this server cannot force a call)");
}

// Templates read the description and the parameters without asking whether there are any.
json::object ParseFunction(const Field& function) {
  const Field name = function["name"];
  if (name.String().empty()) name.Invalid("is empty");
  const Field description = function["description"];
  const Field parameters = function["parameters"];
  return {{"name", name.String()},
          {"description", description ? description.String() : ""},
          {"parameters", parameters
                             ? parameters.Object()
                             : json::object{{"type", "object"}, {"properties", json::object()}}}};
}

json::array ParseDefinitions(const Field& tools) {
  json::array definitions;
  std::set<std::string> names;
  for (const Field& tool : tools.Items(kMaxTools)) {
    if (const Field type = tool["type"]; type && type.String() != "function") {
      type.Unsupported(fmt::format(R"(is "{}", but can only be "function")", type.String()));
    }
    json::object function = ParseFunction(tool["function"]);
    if (const Field name = tool["function"]["name"]; !names.insert(name.String()).second) {
      name.Invalid("is also the name of an earlier tool");
    }
    definitions.emplace_back(json::object{{"type", "function"}, {"function", std::move(function)}});
  }
  return definitions;
}

}  // namespace

void ParseTools(const Field& body, proto::Generate& settings, proto::Conversation& chat) {
  // Their callers expect `function_call` in the reply, and would overlook `tool_calls`.
  if (AllowsCalls(body["function_call"]) && !body["functions"].is_off()) {
    body["functions"].Unsupported("is not supported: use `tools`");
  }
  const json::array definitions = ParseDefinitions(body["tools"]);
  const bool parallel = body["parallel_tool_calls"].Bool(/*if_absent=*/true);
  if (!AllowsCalls(body["tool_choice"])) return settings.set_tool_calls(proto::Generate::NO_CALLS);
  if (definitions.empty()) return;
  chat.set_tools_json(json::serialize(definitions));
  if (!parallel) settings.set_tool_calls(proto::Generate::AT_MOST_ONE);
}

}  // namespace sluice::frontend::openai
