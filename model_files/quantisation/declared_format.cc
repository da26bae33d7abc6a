#include "model_files/quantisation/declared_format.h"

#include <algorithm>
#include <optional>
#include <regex>

#include "common/error.h"
#include "common/platform/wildcard.h"

namespace sluice {
namespace {

// `pattern` is some of the name's components, a glob, or after "re:" a regular expression.
bool Matches(std::string pattern, const std::string& module) {
  if (pattern.starts_with("re:")) {
    try {
      return std::regex_search(module, std::regex(pattern.substr(3)));
    } catch (const std::regex_error&) {
      throw Error("--dummy-weight cannot read the pattern {} in config.json", pattern);
    }
  }
  // Dummy tensors are named as a text model's are.
  constexpr std::string_view kNesting = "language_model.";
  if (const size_t at = pattern.find(kNesting); at != std::string::npos)
    pattern.erase(at, kNesting.size());
  return MatchesWildcard("*." + pattern + ".*", "." + module + ".");
}

bool AnyMatches(const std::vector<std::string>& patterns, const std::string& module) {
  return std::ranges::any_of(patterns,
                             [&](const auto& pattern) { return Matches(pattern, module); });
}

Weight Int4Of(const Config& scheme) {
  const int group = scheme.IsNegative("group_size") ? 0 : scheme.Count("group_size", 0);
  return {.format = WeightFormat::kInt4, .group = group > 0 ? group : Int4Group::kMostSize};
}

Weight FromModelOpt(const std::string& algorithm) {
  if (algorithm.ends_with("NVFP4")) return {.format = WeightFormat::kNvfp4};
  return {.format = algorithm.starts_with("FP8") ? WeightFormat::kFp8 : WeightFormat::kBF16};
}

Weight FromCompressedTensors(const Config& scheme) {
  if (scheme.Size("num_bits") == 8) {
    return {.format = scheme.Text("strategy", "") == "block" ? WeightFormat::kFp8Block
                                                             : WeightFormat::kFp8};
  }
  if (scheme.Text("type") == "int") return Int4Of(scheme);
  const bool is_mx = scheme.Count("group_size", 0) == kMxfp4BlockSize;
  return {.format = is_mx ? WeightFormat::kMxfp4 : WeightFormat::kNvfp4};
}

// That of a module which the config names.
std::optional<Weight> NamedFormat(const Config& quantisation, const std::string& module) {
  const Config layers = quantisation.Section("quantized_layers");
  for (const std::string& name : layers.Keys()) {
    if (Matches(name, module)) return FromModelOpt(layers.Section(name).Text("quant_algo"));
  }
  const Config groups = quantisation.Section("config_groups");
  for (const std::string& name : groups.Keys()) {
    if (AnyMatches(groups.Section(name).Texts("targets"), module))
      return FromCompressedTensors(groups.Section(name).Section("weights"));
  }
  return std::nullopt;
}

// That of every other projection.
Weight UsualFormat(const Config& quantisation) {
  const std::string method = quantisation.Text("quant_method", "");
  if (method == "awq" || method == "gptq" || method == "auto-round") return Int4Of(quantisation);
  if (method == "modelopt") return FromModelOpt(quantisation.Text("quant_algo", ""));
  if (method == "fp8") {
    return {.format = quantisation.Has("weight_block_size") ? WeightFormat::kFp8Block
                                                            : WeightFormat::kFp8};
  }
  return NamedFormat(quantisation, "Linear").value_or(Weight{});
}

}  // namespace

Config QuantisationOf(const Config& config) {
  constexpr const char* kKey = "quantization_config";
  return (config.Has(kKey) ? config : config.Section("text_config")).Section(kKey);
}

Weight DeclaredFormat(const Config& config, const std::string& module) {
  const Config quantisation = QuantisationOf(config);
  // Where only the experts of an FP8 model were quantised again, the lists are about that.
  for (const char* key : {"modules_to_not_convert", "ignore", "exclude_modules"}) {
    if (!quantisation.Has("moe_quant_algo") && AnyMatches(quantisation.Texts(key), module))
      return {};
  }
  if (const std::optional<Weight> named = NamedFormat(quantisation, module)) return *named;
  if (config.Is("expert_dtype", "fp4") && Matches("experts", module))
    return {.format = WeightFormat::kMxfp4};
  // Quantisers leave these alone, whether or not they say so.
  const std::vector<std::string> plain = {
      "embed*", "lm_head", "gate", "router",     "shared_expert_gate", "in_proj_[ab]",
      "x_proj", "dt_proj", "head", "compressor", "weights_proj",       "routed_expert_*"};
  return AnyMatches(plain, module) ? Weight{} : UsualFormat(quantisation);
}

}  // namespace sluice
