// Qwen3 with a mixture of experts in place of most or all of its MLPs.

#include "engine/models/families.h"

namespace sluice {

std::unique_ptr<Model> BuildQwen3Moe(const TextModel& text, ModelSource& source) {
  const Config& config = text.config;
  const NormStyle norms = text.ReadNorms();
  AttentionOptions attention = ReadHeads(config);
  attention.rope = ReadRope(config, source.weights, attention.head_dim);
  attention.qkv_bias = attention.output_bias = config.Flag("attention_bias", false);
  attention.qk_norm = norms;
  if (config.Flag("use_sliding_window", false)) attention.window = ReadSlidingWindow(config);
  const MoeOptions moe{.routing = ReadRouting(config, 8, config.Flag("norm_topk_prob", false)),
                       .inner_size = config.Size("moe_intermediate_size"),
                       .activation = ReadActivation(config)};

  auto model = MakeDecoder(text, source, norms, 32768);
  for (int i = 0; i < config.Size("num_hidden_layers"); ++i) {
    if (!source.BeginLayer(i)) continue;
    const std::string layer = text.LayerPrefix(i);
    model->Add<Attention>(source, layer + "self_attn",
                          norms.Load(source, layer + "input_layernorm"), attention);
    const RmsNorm norm = norms.Load(source, layer + "post_attention_layernorm");
    if (IsSparseLayer(config, i)) {
      model->Add<Moe>(source, layer + "mlp", norm, moe);
    } else {
      model->Add<GatedMlp>(source, layer + "mlp", norm, ReadMlp(config));
    }
  }
  return model;
}

}  // namespace sluice
