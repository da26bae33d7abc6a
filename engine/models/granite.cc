// Granite 4.0: Mamba-2 with some attention, and an MLP that in some sizes has experts beside it.

#include "engine/models/families.h"

namespace sluice {
namespace {

constexpr const char* kMlpSize = "shared_intermediate_size";

class MlpAndExperts : public Layer {
 public:
  MlpAndExperts(const Config& config, ModelSource& source, const std::string& layer, RmsNorm norm)
      : mlp_(source, layer + "shared_mlp", norm, ReadMlp(config, kMlpSize)),
        experts_(source, layer + "block_sparse_moe", norm,
                 {.routing = ReadRouting(config, 2, /*normalize=*/true),
                  .inner_size = config.Size("intermediate_size"),
                  .activation = ReadActivation(config),
                  .router = StoredLinear::Exists(source.weights.checkpoint(),
                                                 layer + "block_sparse_moe.router")
                                ? "router"
                                : "router.layer"}) {}

  void Forward(const Pass& pass, Activations input, Activations sum) const override {
    mlp_.ForwardBeside(experts_, pass, input, sum);
  }

 private:
  GatedMlp mlp_;
  Moe experts_;
};

Mamba2Options ReadMamba(const TextModel& text) {
  const Config& config = text.config;
  RequireSilu(config);
  CheckConvolution(config, "mamba_d_conv");
  const int heads = config.Size("mamba_n_heads", 128);
  return CompleteMamba2(
      config, {.num_heads = heads,
               .num_groups = config.Size("mamba_n_groups", 1),
               .head_dim = config.Size("mamba_expand", 2) * config.Size("hidden_size") / heads,
               .state_dim = config.Size("mamba_d_state", 256),
               .bias = config.Flag("mamba_proj_bias", false),
               .conv_bias = config.Flag("mamba_conv_bias", true),
               .norm_epsilon = text.ReadNorms().epsilon});
}

float ReadFactor(const Config& config, std::string_view key) {
  const auto factor = static_cast<float>(config.Number(key, 1));
  if (factor == 0) config.Refuse(key, "must be above 0");
  return factor;
}

}  // namespace

std::unique_ptr<Model> BuildGranite(const TextModel& text, ModelSource& source) {
  const Config& config = text.config;
  // Rather than scale what each layer adds, scale the stream the other way: every reader norms it.
  const float stream_scale = 1 / ReadFactor(config, "residual_multiplier");
  const NormStyle norms{.epsilon = text.ReadNorms().epsilon * stream_scale * stream_scale};
  AttentionOptions attention = ReadHeads(config);
  if (config.Text("position_embedding_type", "") == "rope")
    attention.rope = ReadRope(config, source.weights, attention.head_dim);
  attention.scale = ReadFactor(config, "attention_multiplier");
  attention.qkv_bias = attention.output_bias = config.Flag("attention_bias", false);

  VocabularyOptions ends = text.ReadVocabulary();
  ends.embedding_scale = ReadFactor(config, "embedding_multiplier") * stream_scale;
  const RmsNorm final_norm = norms.Load(source, text.root + ".norm", source.hidden_size,
                                        1 / ReadFactor(config, "logits_scaling"));
  auto model = std::make_unique<Decoder>(source, Vocabulary(source, final_norm, ends),
                                         ReadContextLength(config, 2048));
  for (int i = 0; i < config.Size("num_hidden_layers"); ++i) {
    if (!source.BeginLayer(i)) continue;
    const std::string layer = text.LayerPrefix(i);
    RmsNorm norm = norms.Load(source, layer + "input_layernorm");
    if (ReadLayerType(config, i, {"full_attention", "linear_attention"}) == "full_attention") {
      model->Add<Attention>(source, layer + "self_attn", norm, attention);
    } else {
      model->Add<Mamba2>(source, layer + "mamba", norm, ReadMamba(text));
    }
    norm = norms.Load(source, layer + "post_attention_layernorm");
    if (config.Count("num_local_experts") > 0) {
      model->Add<MlpAndExperts>(config, source, layer, norm);
    } else {
      model->Add<GatedMlp>(source, layer + "shared_mlp", norm, ReadMlp(config, kMlpSize));
    }
  }
  return model;
}

}  // namespace sluice
