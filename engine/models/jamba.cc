// Jamba: Mamba-1 with a little attention, which has no rope, and in some sizes experts.

#include "engine/layers/mamba1.h"
#include "engine/models/families.h"

namespace sluice {
namespace {

Mamba1Options ReadMamba(const Config& config, const NormStyle& norms) {
  RequireSilu(config);
  CheckConvolution(config, "mamba_d_conv");
  if (config.Size("mamba_d_state", Mamba1Op::kStateDim) != Mamba1Op::kStateDim)
    config.Refuse("mamba_d_state", "must be 16");
  const int hidden = config.Size("hidden_size");
  const int automatic = (hidden + 15) / 16;
  const int rank =
      config.Is("mamba_dt_rank", "auto") ? automatic : config.Size("mamba_dt_rank", automatic);
  if (rank % 8 != 0) config.Refuse("mamba_dt_rank", "must be a multiple of 8");
  return {.channels = config.Size("mamba_expand", 2) * hidden,
          .step_rank = rank,
          .bias = config.Flag("mamba_proj_bias", false),
          .conv_bias = config.Flag("mamba_conv_bias", true),
          .norms = norms};
}

}  // namespace

std::unique_ptr<Model> BuildJamba(const TextModel& text, ModelSource& source) {
  const Config& config = text.config;
  const NormStyle norms = text.ReadNorms();
  const bool has_experts = config.Size("num_experts") > 1;

  auto model = MakeDecoder(text, source, norms, 262144, "final_layernorm");
  for (int i = 0; i < config.Size("num_hidden_layers"); ++i) {
    if (!source.BeginLayer(i)) continue;
    const std::string layer = text.LayerPrefix(i);
    RmsNorm norm = norms.Load(source, layer + "input_layernorm");
    if (i % config.Size("attn_layer_period", 8) == config.Count("attn_layer_offset", 4)) {
      model->Add<Attention>(source, layer + "self_attn", norm, ReadHeads(config));
    } else {
      model->Add<Mamba1>(source, layer + "mamba", norm, ReadMamba(config, norms));
    }
    norm = norms.Load(source, layer + "pre_ff_layernorm");
    if (has_experts &&
        i % config.Size("expert_layer_period", 2) == config.Count("expert_layer_offset", 1)) {
      model->Add<Moe>(source, layer + "feed_forward", norm,
                      MoeOptions{.routing = ReadRouting(config, 2, /*normalize=*/false),
                                 .inner_size = config.Size("intermediate_size"),
                                 .router = "router"});
    } else {
      model->Add<GatedMlp>(source, layer + "feed_forward", norm, ReadMlp(config));
    }
  }
  return model;
}

}  // namespace sluice
