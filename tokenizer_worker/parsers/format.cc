#include "tokenizer_worker/parsers/format.h"

#include <fmt/core.h>

#include <iterator>

#include "tokenizer_worker/parsers/json_text.h"

namespace sluice {
namespace {

Format Node(const char* type, const char* key, json::value value) {
  json::object node;
  node["type"] = type;
  node[key] = std::move(value);
  return node;
}

Format Group(const char* type, std::vector<Format> elements) {
  if (elements.size() == 1) return std::move(elements[0]);
  return Node(type, "elements",
              json::array(std::make_move_iterator(elements.begin()),
                          std::make_move_iterator(elements.end())));
}

}  // namespace

Format Literal(std::string_view text) { return Node("const_string", "value", json::string(text)); }

Format Regex(std::string_view pattern) { return Node("regex", "pattern", json::string(pattern)); }

Format AnyText(const std::vector<std::string_view>& excluded) {
  return Node("any_text", "excludes", json::array(excluded.begin(), excluded.end()));
}

Format Excluding(Format format, std::string_view excluded) {
  json::object& node = format.get_object();
  if (json::value* list = node.if_contains("excludes")) list->get_array().emplace_back(excluded);
  if (json::value* content = node.if_contains("content")) {
    *content = Excluding(std::move(*content), excluded);
  }
  if (json::value* elements = node.if_contains("elements")) {
    for (json::value& item : elements->get_array()) item = Excluding(std::move(item), excluded);
  }
  return format;
}

Format Sequence(std::vector<Format> elements) { return Group("sequence", std::move(elements)); }

Format Choice(std::vector<Format> elements) { return Group("or", std::move(elements)); }

Format Optional(Format content) { return Node("optional", "content", std::move(content)); }

Format AnyNumberOf(Format content) { return Node("star", "content", std::move(content)); }

Format Space() { return Regex(R"([ \n]{0,2})"); }

Format JsonValue(int schema) { return Node("schema", "index", schema); }

Format JsonArguments(int schema) { return Node("arguments", "index", schema); }

Format JsonCall(std::span<const std::string> tools, std::string_view arguments_key, Format ending) {
  std::vector<Format> calls;
  for (int i = 0; i < std::ssize(tools); ++i) {
    const std::string name = fmt::format(R"({}", "{}": )", EscapeJson(tools[i]), arguments_key);
    calls.push_back(Sequence({Literal(name), JsonArguments(i)}));
  }
  return Sequence({Literal(R"({"name": ")"), Choice(std::move(calls)), std::move(ending)});
}

Format TaggedCall(std::span<const std::string> tools, const Format& after_name,
                  const json::object& tags) {
  std::vector<Format> calls;
  for (int i = 0; i < std::ssize(tools); ++i) {
    Format arguments = JsonArguments(i);
    arguments.get_object()["tags"] = tags;
    calls.push_back(Sequence({Literal(tools[i]), after_name, std::move(arguments)}));
  }
  return Choice(std::move(calls));
}

Format Calls(const FormatSetup& setup, const Format& call, Format separator) {
  if (setup.one_call_only) return call;
  return Sequence({call, AnyNumberOf(Sequence({std::move(separator), call}))});
}

}  // namespace sluice
