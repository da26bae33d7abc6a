#include "engine/models/latent_conventions.h"

#include "common/error.h"

namespace sluice {

void RequireFlag(const Config& config, std::string_view key, bool value) {
  if (config.Flag(key, value) != value) config.Refuse(key, fmt::format("must be {}", value));
}

void RequireCount(const Config& config, std::string_view key, int value) {
  if (config.Count(key, value) != value) config.Refuse(key, fmt::format("must be {}", value));
}

void RequireText(const Config& config, std::string_view key, std::string_view value) {
  if (config.Text(key, value) != value) config.Refuse(key, fmt::format("must be \"{}\"", value));
}

int ReadMultiple(const Config& config, std::string_view key, int otherwise, int step, int most) {
  const int size = config.Size(key, otherwise);
  if (size % step != 0 || size > most)
    config.Refuse(key,
                  fmt::format("is {}, but must be a multiple of {} up to {}", size, step, most));
  return size;
}

RouteOp ReadScoredRouting(const Config& config, std::string_view experts_key,
                          std::string_view top_k_key, RouteOp::Scoring scoring,
                          double default_scale) {
  for (const char* key : {"n_group", "num_expert_group", "topk_group"})
    RequireCount(config, key, 1);
  for (const char* key : {"norm_topk_prob", "moe_renormalize"}) RequireFlag(config, key, true);
  RequireText(config, "topk_method", "noaux_tc");
  const RouteOp op{
      .num_experts = config.Size(experts_key),
      .top_k = config.Size(top_k_key),
      .scoring = scoring,
      .scale = static_cast<float>(config.Number("routed_scaling_factor", default_scale))};
  if (op.num_experts > kMaxExperts)
    config.Refuse(experts_key, fmt::format("must be {} at most", kMaxExperts));
  if (op.top_k > kMaxChoices || op.top_k > op.num_experts)
    config.Refuse(top_k_key,
                  fmt::format("must be {} at most, and no more than the experts", kMaxChoices));
  return op;
}

Activation ReadClampedSwiglu(const Config& config) {
  RequireSilu(config);
  const auto limit = static_cast<float>(config.Number("swiglu_limit", 10));
  // To DeepSeek's own code 0 means no limit, and to transformers a limit of 0.
  if (limit == 0) config.Refuse("swiglu_limit", "must be above 0");
  return {Activation::Kind::kClampedSwiglu, limit};
}

HyperConnectionOp ReadHyperConnection(const Config& config, float norm_epsilon) {
  RequireCount(config, "hc_mult", HyperConnectionOp::kStreams);
  return {.num_mixes = HyperConnectionOp::kMixes,
          .norm_epsilon = norm_epsilon,
          .epsilon = static_cast<float>(config.Number("hc_eps", 1e-6)),
          .iterations = ReadMultiple(config, "hc_sinkhorn_iters", 20, 1, 1000)};
}

IndexerOptions ReadIndexer(const Config& config, int default_heads, int top_k, int context_length) {
  return {ReadMultiple(config, "index_n_heads", default_heads, 8, IndexOp::kMaxHeads),
          ReadMultiple(config, "index_head_dim", 128, 32, IndexOp::kMaxDim), top_k, context_length};
}

MlaOptions ReadMla(const Config& config, const MlaOptions& defaults) {
  RequireFlag(config, "mla_use_nope", true);
  RequireFlag(config, "attention_bias", false);
  MlaOptions mla = defaults;
  mla.num_heads = config.Size("num_attention_heads", defaults.num_heads);
  RequireCount(config, "num_key_value_heads", mla.num_heads);
  mla.query_rank = ReadMultiple(config, "q_lora_rank", 1536, 8);
  mla.latent_dim = ReadMultiple(config, "kv_lora_rank", 512, 32, LatentAttentionOp::kMaxValueDim);
  mla.key_dim = ReadMultiple(config, "qk_nope_head_dim", defaults.key_dim, 8);
  mla.value_dim = ReadMultiple(config, "v_head_dim", defaults.value_dim, 8);
  if (config.Count("qk_rope_head_dim", defaults.shared_key_dim) == 0) {
    mla.shared_key_dim = 0;
  } else {
    mla.shared_key_dim = ReadMultiple(config, "qk_rope_head_dim", defaults.shared_key_dim, 32,
                                      LatentAttentionOp::kMaxCols - mla.latent_dim);
  }
  return mla;
}

KdaOptions ReadKda(const Config& config, const KdaOptions& defaults) {
  const Config section = config.Section("linear_attn_config");
  CheckConvolution(section, "short_conv_kernel_size");
  KdaOptions kda = defaults;
  kda.num_heads = section.Size("num_heads", defaults.num_heads);
  kda.head_dim = ReadMultiple(section, "head_dim", defaults.head_dim, 8, KdaOp::kMaxHeadDim);
  kda.lower_bound =
      static_cast<float>(section.SignedNumber("gate_lower_bound", defaults.lower_bound));
  if (kda.lower_bound >= 0) section.Refuse("gate_lower_bound", "must be given, and below 0");
  kda.full_rank_gate = section.Flag("use_full_rank_gate", false);
  return kda;
}

}  // namespace sluice
