// gpt-oss: attention with sinks, over a short window in every other layer, and biased experts.

#include "engine/models/families.h"

namespace sluice {
namespace {

bool Slides(const Config& config, size_t layer) {
  const std::string type = ReadLayerType(config, layer, {"full_attention", "sliding_attention"});
  return type.empty() ? layer % 2 == 0 : type == "sliding_attention";
}

}  // namespace

std::unique_ptr<Model> BuildGptOss(const TextModel& text, ModelSource& source) {
  const Config& config = text.config;
  const NormStyle norms = text.ReadNorms(1e-5);
  // transformers would fall back on YaRN with settings of its own.
  if (!config.Has("rope_scaling") && !config.Has("rope_parameters")) {
    config.Refuse("rope_scaling", "is missing");
  }
  AttentionOptions attention = ReadHeads(config, 64);
  attention.rope = ReadRope(config, source.weights, attention.head_dim, {.theta = 150000});
  attention.qkv_bias = attention.output_bias = config.Flag("attention_bias", true);
  attention.sinks = true;
  RequireSilu(config);
  const MoeOptions moe{.routing = ReadRouting(config, 4, /*normalize=*/true),
                       .inner_size = config.Size("intermediate_size"),
                       .activation = {Activation::Kind::kLimitedSwiglu,
                                      static_cast<float>(config.Number("swiglu_limit", 7))},
                       .router_bias = true,
                       .router = "router",
                       .find_experts = FindInterleavedExperts};
  if (moe.activation.limit == 0) config.Refuse("swiglu_limit", "must be above 0");

  auto model = MakeDecoder(text, source, norms, 131072);
  for (int i = 0; i < config.Size("num_hidden_layers"); ++i) {
    if (!source.BeginLayer(i)) continue;
    const std::string layer = text.LayerPrefix(i);
    attention.window = Slides(config, i) ? config.Size("sliding_window", 128) : 0;
    model->Add<Attention>(source, layer + "self_attn",
                          norms.Load(source, layer + "input_layernorm"), attention);
    model->Add<Moe>(source, layer + "mlp", norms.Load(source, layer + "post_attention_layernorm"),
                    moe);
  }
  return model;
}

}  // namespace sluice
