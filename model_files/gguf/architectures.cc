#include "model_files/gguf/architectures.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "common/error.h"
#include "model_files/gguf/gguf_file.h"

namespace sluice {
namespace {

constexpr std::string_view kKvHeads = "attention.head_count_kv";
constexpr std::string_view kRopeDivisors = "rope_freqs.weight";

// They say nothing that the tensors do not, or nothing about text.
constexpr auto kHarmlessKeys = std::to_array<std::string_view>(
    {"vocab_size", "feed_forward_length", "expert_feed_forward_length",
     "expert_shared_feed_forward_length", "expert_used_count", "full_attention_interval",
     "attention.recurrent_layers", "rope.dimension_sections", "rope.scaling.finetuned"});

struct NeutralValue {
  std::string_view key;
  std::string_view value;  // As JSON.
};

constexpr auto kNeutralValues =
    std::to_array<NeutralValue>({{"attention.causal", "true"},
                                 {"attention.shared_kv_layers", "0"},
                                 {"attention.sliding_window", "0"},
                                 {"embedding_length_per_layer_input", "0"},
                                 {"expert_count", "0"},
                                 {"expert_gating_func", "1"},
                                 {"expert_group_count", "0"},
                                 {"expert_group_count", "1"},
                                 {"expert_group_used_count", "0"},
                                 {"expert_group_used_count", "1"},
                                 {"expert_weights_scale", "1"},
                                 {"rope.scaling.yarn_attn_factor", "1"},
                                 {"rope.scaling.yarn_ext_factor", "1"}});

void RefuseUnreadKeys(const Config& keys) {
  for (const std::string& key : keys.Keys()) {
    const std::optional<std::string> value = keys.Unread(key);
    if (!value || std::ranges::count(kHarmlessKeys, key) > 0) continue;
    const auto is_neutral = [&](const NeutralValue& one) {
      return one.key == key && one.value == *value;
    };
    if (std::ranges::any_of(kNeutralValues, is_neutral)) continue;
    keys.Refuse(key,
                fmt::format("is {:.60}, which Sluice cannot obey in this architecture", *value));
  }
}

// A layer's entry is `yes` if is_so(layer).
json::array LayerTypes(const GgufSource& source, const char* yes, const auto& is_so) {
  json::array types;
  for (int i = 0; i < source.num_layers; ++i) types.emplace_back(is_so(i) ? yes : "full_attention");
  return types;
}

json::array RecurrentLayerTypes(const GgufSource& source) {
  return LayerTypes(source, "linear_attention",
                    [&](int layer) { return source.Find(layer, "ssm_a") != nullptr; });
}

json::object ReadScaling(const Config& keys, bool truncates) {
  const std::string type = keys.Text("rope.scaling.type", "linear");
  const double factor = keys.Number("rope.scaling.factor", 0);
  const int trained = keys.Count("rope.scaling.original_context_length", 0);
  if (type == "none" || (type == "linear" && factor == 0)) return {};
  if (type == "linear") return {{"rope_type", type}, {"factor", factor}};
  if (type != "yarn")
    keys.Refuse("rope.scaling.type",
                fmt::format("is \"{}\", but must be none, linear or yarn", type));
  return {{"rope_type", type},
          {"factor", factor},
          {"original_max_position_embeddings", trained > 0 ? trained : keys.Size("context_length")},
          {"attn_factor", keys.Number("rope.scaling.attn_factor", 1)},
          {"beta_fast", keys.Number("rope.scaling.yarn_beta_fast", 32)},
          {"beta_slow", keys.Number("rope.scaling.yarn_beta_slow", 1)},
          {"truncate", keys.Flag("rope.scaling.yarn_truncate", truncates)}};
}

// The share that gives this many of a head's elements, however the product is rounded.
double RotaryShare(const Config& keys, std::string_view key, int head_dim) {
  const int rotated = keys.Size(key, head_dim);
  return rotated == head_dim ? 1 : (rotated + 0.5) / head_dim;
}

int HeadDimOf(const json::object& config) { return config.at("head_dim").to_number<int>(); }

json::object ReadRope(const GgufSource& source, const json::object& config, bool truncates = true) {
  json::object rope = ReadScaling(source.keys, truncates);
  rope["rope_theta"] = source.keys.Number("rope.freq_base", 10000);
  rope["partial_rotary_factor"] =
      RotaryShare(source.keys, "rope.dimension_count", HeadDimOf(config));
  if (source.tensors.contains(kRopeDivisors)) rope["frequency_divisors"] = kRopeDivisors;
  return rope;
}

void AddExperts(const GgufSource& source, json::object& config, const char* inner_size_key) {
  config["num_local_experts"] = source.keys.Size("expert_count");
  config["num_experts_per_tok"] = source.Common("expert_used_count");
  config[inner_size_key] =
      source.Common(source.keys.Has("expert_feed_forward_length") ? "expert_feed_forward_length"
                                                                  : "feed_forward_length");
}

void DescribeDense(const GgufSource& source, json::object& config) {
  config["rope_parameters"] = ReadRope(source, config);
  config["mlp_bias"] = source.AnyLayerHas("ffn_down.bias");
}

void AddQwenExperts(const GgufSource& source, json::object& config) {
  AddExperts(source, config, "moe_intermediate_size");
  config["norm_topk_prob"] = source.keys.Flag("expert_weights_norm", true);
}

void DescribeQwen3Moe(const GgufSource& source, json::object& config) {
  DescribeDense(source, config);
  AddQwenExperts(source, config);
}

// The text model needs only the number of deepstack's levels, and the rest is the tower's to say.
void AddLevels(const GgufSource& source, json::object& config) {
  const int levels = source.keys.Count("n_deepstack_layers", 0);
  if (levels > source.num_layers) source.keys.Refuse("n_deepstack_layers", "is above block_count");
  config["vision_config"].emplace_object()["deepstack_visual_indexes"] = json::array(levels, 0);
}

void DescribeQwen3Vl(const GgufSource& source, json::object& config) {
  DescribeDense(source, config);
  AddLevels(source, config);
  if (source.keys.Count("expert_count", 0) > 0) AddQwenExperts(source, config);
}

void DescribeQwenHybrid(const GgufSource& source, json::object& config) {
  const Config& keys = source.keys;
  DescribeDense(source, config);
  config["layer_types"] = RecurrentLayerTypes(source);
  const int heads = keys.Size("ssm.time_step_rank");
  if (heads % keys.Size("ssm.group_count") != 0)
    keys.Refuse("ssm.group_count", "must divide ssm.time_step_rank");
  if (keys.Size("ssm.inner_size") % heads != 0)
    keys.Refuse("ssm.time_step_rank", "must divide ssm.inner_size");
  config["linear_conv_kernel_dim"] = keys.Size("ssm.conv_kernel");
  config["linear_num_key_heads"] = keys.Size("ssm.group_count");
  config["linear_num_value_heads"] = heads;
  config["linear_key_head_dim"] = keys.Size("ssm.state_size");
  config["linear_value_head_dim"] = keys.Size("ssm.inner_size") / heads;
  if (keys.Count("expert_count", 0) == 0) return;
  AddQwenExperts(source, config);
  config["shared_expert_intermediate_size"] = source.Common("expert_shared_feed_forward_length");
}

// The file has each key head's first value head, then each one's second, and so on. They can be
// put back only as far as the blocks of the output's columns allow: see DeltaNetOp::key_run.
void DescribeQwen35(const GgufSource& source, json::object& config) {
  DescribeQwenHybrid(source, config);
  config["vision_config"].emplace_object();
  const int key_heads = source.keys.Size("ssm.group_count");
  const int heads = source.keys.Size("ssm.time_step_rank");
  int block = 1;
  for (int i = 0; i < source.num_layers; ++i) {
    const StoredTensor* output = source.Find(i, "ssm_out.weight");
    const auto format = output != nullptr ? GgufFormatOf(*output) : std::nullopt;
    if (format) block = std::max(block, InfoOf(*format).block_cols);
  }
  const int run = block / std::gcd(block, source.keys.Size("ssm.inner_size") / heads);
  config["linear_key_head_run"] = heads == key_heads ? 1 : (key_heads % run == 0 ? run : key_heads);
}

void DescribeGptOss(const GgufSource& source, json::object& config) {
  config["rope_parameters"] = ReadRope(source, config, /*truncates=*/false);
  config["sliding_window"] = source.keys.Size("attention.sliding_window");
  AddExperts(source, config, "intermediate_size");
}

// Files have these whether or not a rope is used.
void SkipRope(const Config& keys) {
  for (const char* key : {"rope.dimension_count", "rope.freq_base"}) keys.Has(key);
}

void DescribeGranite(const GgufSource& source, json::object& config) {
  const Config& keys = source.keys;
  SkipRope(keys);
  if (keys.Flag("rope.scaling.finetuned", true)) {
    config["position_embedding_type"] = "rope";
    config["rope_parameters"] = ReadRope(source, config);
  }
  config["attention_multiplier"] = keys.Number("attention.scale", 1 / std::sqrt(HeadDimOf(config)));
  config["embedding_multiplier"] = keys.Number("embedding_scale", 1);
  config["residual_multiplier"] = keys.Number("residual_scale", 1);
  config["logits_scaling"] = keys.Number("logit_scale", 1);
  config["layer_types"] = RecurrentLayerTypes(source);
  config["num_local_experts"] = 0;
  if (keys.Count("expert_count", 0) > 0) AddExperts(source, config, "intermediate_size");
  config["shared_intermediate_size"] = source.Common(keys.Has("expert_shared_feed_forward_length")
                                                         ? "expert_shared_feed_forward_length"
                                                         : "feed_forward_length");
  if (!keys.Has("ssm.inner_size")) return;
  config["mamba_d_conv"] = keys.Size("ssm.conv_kernel");
  config["mamba_n_heads"] = keys.Size("ssm.time_step_rank");
  config["mamba_n_groups"] = keys.Size("ssm.group_count");
  config["mamba_d_state"] = keys.Size("ssm.state_size");
  config["mamba_expand"] = keys.Size("ssm.inner_size") / keys.Size("embedding_length");
  config["mamba_proj_bias"] = source.AnyLayerHas("ssm_out.bias");
  config["mamba_conv_bias"] = source.AnyLayerHas("ssm_conv1d.bias");
}

void DescribeNemotronH(const GgufSource& source, json::object& config) {
  const Config& keys = source.keys;
  SkipRope(keys);
  std::string pattern;
  for (int i = 0; i < source.num_layers; ++i) {
    pattern += source.Find(i, "ssm_a") != nullptr
                   ? 'M'
                   : (source.Find(i, "ffn_up.weight") != nullptr ? '-' : '*');
  }
  config["hybrid_override_pattern"] = pattern;
  config["layer_norm_epsilon"] =
      keys.Number("attention.layer_norm_epsilon", config.at("rms_norm_eps").as_double());
  config["conv_kernel"] = keys.Size("ssm.conv_kernel");
  config["n_groups"] = keys.Size("ssm.group_count");
  config["mamba_num_heads"] = keys.Size("ssm.time_step_rank");
  config["mamba_head_dim"] = keys.Size("ssm.inner_size") / keys.Size("ssm.time_step_rank");
  config["ssm_state_size"] = keys.Size("ssm.state_size");
  config["use_bias"] = source.AnyLayerHas("ssm_out.bias");
  config["use_conv_bias"] = source.AnyLayerHas("ssm_conv1d.bias");
  config["mlp_bias"] = source.AnyLayerHas("ffn_down.bias");
}

// Of the layers that have the tensor. If they are not evenly spaced, some tensor will be missing.
void AddPeriod(const GgufSource& source, std::string_view tensor, std::string_view kind,
               json::object& config) {
  std::vector<int> layers;
  for (int i = 0; i < source.num_layers; ++i) {
    if (source.Find(i, tensor) != nullptr) layers.push_back(i);
  }
  config[fmt::format("{}_layer_offset", kind)] = layers.empty() ? source.num_layers : layers[0];
  config[fmt::format("{}_layer_period", kind)] =
      layers.size() > 1 ? layers[1] - layers[0] : source.num_layers;
}

void DescribeJamba(const GgufSource& source, json::object& config) {
  const Config& keys = source.keys;
  AddPeriod(source, "attn_output.weight", "attn", config);
  AddPeriod(source, "ffn_gate_inp.weight", "expert", config);
  config["num_experts"] = std::max(keys.Count("expert_count", 0), 1);
  if (keys.Count("expert_count", 0) > 1) AddExperts(source, config, "intermediate_size");
  config["mamba_d_conv"] = keys.Size("ssm.conv_kernel");
  config["mamba_d_state"] = keys.Size("ssm.state_size");
  config["mamba_dt_rank"] = keys.Size("ssm.time_step_rank");
  config["mamba_expand"] = keys.Size("ssm.inner_size") / keys.Size("embedding_length");
  config["mamba_proj_bias"] = source.AnyLayerHas("ssm_out.bias");
  config["mamba_conv_bias"] = source.AnyLayerHas("ssm_conv1d.bias");
}

void DescribeGemma4(const GgufSource& source, json::object& config) {
  const Config& keys = source.keys;
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const std::vector<int> slides = keys.Counts(kPattern);
  if (std::ssize(slides) != source.num_layers || slides.back() != 0)
    keys.Refuse(kPattern,
                "must have an entry for each layer, and end with one that does not slide");
  const int sliding_dim = keys.Size("attention.key_length_swa");
  if (keys.Size("attention.value_length_swa", sliding_dim) != sliding_dim)
    keys.Refuse("attention.value_length_swa", "must be the same as attention.key_length_swa");
  json::object layers;
  for (int i = 0; const int kv_heads : source.ByLayer(kKvHeads)) {
    layers[std::to_string(i)] = {{"head_dim", slides[i] != 0 ? sliding_dim : HeadDimOf(config)},
                                 {"num_key_value_heads", kv_heads}};
    ++i;
  }
  config["per_layer_config"] = std::move(layers);
  config["layer_types"] =
      LayerTypes(source, "sliding_attention", [&](int i) { return slides[i] != 0; });
  const json::object sliding_rope = {
      {"rope_theta", keys.Number("rope.freq_base_swa", 10000)},
      {"partial_rotary_factor", RotaryShare(keys, "rope.dimension_count_swa", sliding_dim)}};
  const json::object full_rope = ReadRope(source, config);
  config["rope_parameters"] = {{"full_attention", full_rope}, {"sliding_attention", sliding_rope}};
  config["sliding_window"] = keys.Size("attention.sliding_window");
  config["attention_k_eq_v"] = source.Find(source.num_layers - 1, "attn_v.weight") == nullptr;
  config["final_logit_softcapping"] = keys.Number("final_logit_softcapping", 0);
  config["hidden_size_per_layer_input"] = keys.Count("embedding_length_per_layer_input", 0);
  config["num_kv_shared_layers"] = keys.Count("attention.shared_kv_layers", 0);
  if (keys.Count("expert_count", 0) == 0) return;
  AddExperts(source, config, "moe_intermediate_size");
  config["enable_moe_block"] = true;
  config["top_k_experts"] = source.Common("expert_used_count");
}

using enum GgufArchitecture::Recurrence;

constexpr ModuleNames kQwenHybrid = {.recurrent = "linear_attn"};
constexpr ModuleNames kGranite = {.mlp = "shared_mlp",
                                  .router = "block_sparse_moe.router",
                                  .experts = "block_sparse_moe.experts",
                                  .shared_expert = "shared_mlp"};
constexpr ModuleNames kNemotronH = {.embedding = "embeddings",
                                    .final_norm = "norm_f",
                                    .first_norm = "norm",
                                    .attention = "mixer",
                                    .recurrent = "mixer",
                                    .mlp = "mixer"};
constexpr ModuleNames kJamba = {.final_norm = "final_layernorm",
                                .second_norm = "pre_ff_layernorm",
                                .mlp = "feed_forward",
                                .router = "feed_forward.router",
                                .experts = "feed_forward.experts"};
constexpr ModuleNames kGemma4 = {
    .second_norm = "pre_feedforward_layernorm", .router = "router.proj", .experts = "experts"};

constexpr auto kArchitectures = std::to_array<GgufArchitecture>({
    {"llama", "LlamaForCausalLM", DescribeDense, {}, kNone, true},
    {"qwen2", "Qwen2ForCausalLM", DescribeDense},
    {"qwen3", "Qwen3ForCausalLM", DescribeDense},
    {"qwen3moe", "Qwen3MoeForCausalLM", DescribeQwen3Moe},
    {"qwen3vl", "Qwen3VLForConditionalGeneration", DescribeQwen3Vl},
    {"qwen3vlmoe", "Qwen3VLMoeForConditionalGeneration", DescribeQwen3Vl},
    {"qwen3next", "Qwen3NextForCausalLM", DescribeQwenHybrid, kQwenHybrid, kDeltaNet},
    {"qwen35", "Qwen3_5ForCausalLM", DescribeQwen35, kQwenHybrid, kTiledDeltaNet},
    {"qwen35moe", "Qwen3_5MoeForCausalLM", DescribeQwen35, kQwenHybrid, kTiledDeltaNet},
    {"gpt-oss", "GptOssForCausalLM", DescribeGptOss, {.router = "mlp.router"}},
    {"granite", "GraniteMoeHybridForCausalLM", DescribeGranite, kGranite, kNone, true},
    {"granitehybrid", "GraniteMoeHybridForCausalLM", DescribeGranite, kGranite, kMamba2, true},
    {"nemotron_h", "NemotronHForCausalLM", DescribeNemotronH, kNemotronH, kMamba2, true},
    {"jamba", "JambaForCausalLM", DescribeJamba, kJamba, kMamba1},
    {"gemma4", "Gemma4ForCausalLM", DescribeGemma4, kGemma4},
});

}  // namespace

Config SectionOf(const GgufFile& file, const std::string& prefix) {
  json::object section;
  for (const auto& [key, value] : file.metadata()) {
    if (key.starts_with(prefix)) section[key.substr(prefix.size())] = value;
  }
  return Config::Of(std::move(section), file.path().string() + ": " + prefix);
}

const StoredTensor* GgufSource::Find(int layer, std::string_view name) const {
  const auto found = tensors.find(fmt::format("blk.{}.{}", layer, name));
  return found == tensors.end() ? nullptr : found->second;
}

bool GgufSource::AnyLayerHas(std::string_view name) const {
  for (int i = 0; i < num_layers; ++i) {
    if (Find(i, name) != nullptr) return true;
  }
  return false;
}

std::vector<int> GgufSource::ByLayer(std::string_view key, std::optional<int> otherwise) const {
  std::vector<int> counts =
      keys.IsList(key) ? keys.Counts(key) : std::vector(num_layers, keys.Count(key, otherwise));
  if (std::ssize(counts) < num_layers) keys.Refuse(key, "must have an entry for each layer");
  counts.resize(num_layers);
  return counts;
}

int GgufSource::Common(std::string_view key, std::optional<int> otherwise) const {
  const std::vector<int> counts = ByLayer(key, otherwise);
  const int most = std::ranges::max(counts);
  if (std::ranges::any_of(counts, [&](int count) { return count != 0 && count != most; }))
    keys.Refuse(key, "differs between layers, which is not supported");
  return most;
}

const GgufArchitecture* FindGgufArchitecture(std::string_view name) {
  const auto* found = std::ranges::find(kArchitectures, name, &GgufArchitecture::name);
  return found == kArchitectures.end() ? nullptr : found;
}

std::string ListGgufArchitectures() {
  std::string list;
  for (const GgufArchitecture& one : kArchitectures)
    list += fmt::format("{}{}", list.empty() ? "" : ", ", one.name);
  return list;
}

json::object DescribeModel(const GgufArchitecture& architecture, const GgufSource& source) {
  const Config& keys = source.keys;
  const int heads = source.Common("attention.head_count");
  if (heads == 0) keys.Refuse("attention.head_count", "must be 1 or more");
  const int head_dim = keys.Size("attention.key_length", keys.Size("embedding_length") / heads);
  if (keys.Size("attention.value_length", head_dim) != head_dim)
    keys.Refuse("attention.value_length", "must be the same as attention.key_length");
  json::object config = {
      {"architectures", json::array{architecture.family}},
      {"vocab_size", source.tensors.at("token_embd.weight")->shape[0]},
      {"tie_word_embeddings", !source.tensors.contains("output.weight")},
      {"num_hidden_layers", source.num_layers},
      {"max_position_embeddings", keys.Size("context_length")},
      {"hidden_size", keys.Size("embedding_length")},
      {"intermediate_size", source.Common("feed_forward_length", 0)},
      {"num_attention_heads", heads},
      {"num_key_value_heads", std::max(std::ranges::max(source.ByLayer(kKvHeads, heads)), 1)},
      {"head_dim", head_dim},
      {"attention_bias", source.AnyLayerHas("attn_output.bias")},
      {"rms_norm_eps", keys.Number("attention.layer_norm_rms_epsilon",
                                   keys.Number("attention.layer_norm_epsilon", 1e-5))}};
  architecture.describe(source, config);
  RefuseUnreadKeys(keys);
  return config;
}

}  // namespace sluice
