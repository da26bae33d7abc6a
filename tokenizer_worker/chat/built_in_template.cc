#include "tokenizer_worker/chat/built_in_template.h"

#include <string_view>

namespace sluice {
namespace {

constexpr std::string_view kDeepSeekV4 =
#include "templates/deepseek_v4.inc"
    ;
constexpr std::string_view kKimiK3 =
#include "templates/kimi_k3.inc"
    ;

}  // namespace

std::string BuiltInTemplate(const json::object& config) {
  const json::value* type = config.if_contains("model_type");
  if (type == nullptr) return {};
  if (*type == "kimi_k3") return std::string(kKimiK3);
  if (*type != "deepseek_v4") return {};
  // Only its drafter tells the release of 0731 from the first.
  const bool first = !config.contains("dspark_block_size");
  return std::string(first ? "{% set first_release = first_release | default(true) %}" : "")
      .append(kDeepSeekV4);
}

}  // namespace sluice
