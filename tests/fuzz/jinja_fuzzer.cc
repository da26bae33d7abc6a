// The input is a chat template, and then perhaps the request's variables as JSON.
#include <glog/logging.h>

#include <algorithm>
#include <functional>

#include "tests/fuzz/fuzzer.h"
#include "tokenizer_worker/jinja/template.h"

namespace sluice {
namespace {

constexpr std::string_view kVariables = R"({
  "messages": [
    {"role": "system", "content": " Be brief.\n"},
    {"role": "user", "content": [{"type": "text", "text": "Grüße, 世界 😀"}]},
    {"role": "assistant", "content": null,
     "tool_calls": [{"function": {"name": "f", "arguments": {"a": -1.5, "b": [1, true]}}}]}],
  "s": "aß İ,b\tc\r\n", "n": 9223372036854775807, "x": 1e308, "l": [3, 1, 2], "d": {"k": "v"}})";

void CheckOffsets(const jinja::Rendered& rendered) {
  size_t earliest = 0;
  for (const auto& [begin, end] : rendered.from_request) {
    CHECK(earliest <= begin && begin < end && end <= rendered.text.size());
    earliest = end + 1;
  }
  const std::vector<size_t>& ends = rendered.message_ends;
  CHECK(std::ranges::adjacent_find(ends, std::greater_equal()) == ends.end());
  CHECK(ends.empty() || ends.back() <= rendered.text.size());
}

void Render(std::string_view source, std::string_view variables) {
  const json::value request = ParseJson(variables.empty() ? kVariables : variables, "variables");
  if (!request.is_object()) return;
  CheckOffsets(jinja::Template(source).Render({{"bos_token", "<s>"}}, request.get_object()));
}

}  // namespace
}  // namespace sluice

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto [source, variables] = sluice::SplitInput(sluice::AsText(data, size));
  try {
    sluice::Render(source, variables);
  } catch (const sluice::Error&) {
    return 0;
  }
  return 0;
}
