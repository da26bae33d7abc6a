// Qwen3-Next, 3.5, 3.6 and 3.8: gated delta nets with some gated attention among them, dense or
// with experts, and the MTP layer beside them.

#include "engine/layers/delta_net.h"
#include "engine/models/families.h"
#include "engine/models/mtp.h"

namespace sluice {
namespace {

DeltaNetOp ReadDeltaNet(const Config& config) {
  const auto head_dim = [&](const char* key) {
    const int dim = config.Size(key, 128);
    if (dim % 8 != 0 || dim > 128) config.Refuse(key, "must be a multiple of 8 up to 128");
    return dim;
  };
  const DeltaNetOp op{.num_key_heads = config.Size("linear_num_key_heads", 16),
                      .num_value_heads = config.Size("linear_num_value_heads", 32),
                      .key_dim = head_dim("linear_key_head_dim"),
                      .value_dim = head_dim("linear_value_head_dim"),
                      .key_run = config.Size("linear_key_head_run", 1)};  // Only GGUF has it.
  if (op.num_key_heads % op.key_run != 0)
    config.Refuse("linear_key_head_run", "must divide linear_num_key_heads");
  if (op.num_value_heads % op.num_key_heads != 0)
    config.Refuse("linear_num_key_heads", "must divide linear_num_value_heads");
  CheckConvolution(config, "linear_conv_kernel_dim");
  RequireSilu(config);
  RequireSilu(config, "output_gate_type");
  return op;
}

bool IsFullAttention(const Config& config, size_t layer) {
  const std::string type = ReadLayerType(config, layer, {"full_attention", "linear_attention"});
  return type.empty() ? (layer + 1) % config.Size("full_attention_interval", 4) == 0
                      : type == "full_attention";
}

MoeOptions ReadMoe(const Config& config, int default_top_k) {
  MoeOptions moe{.routing = ReadRouting(config, default_top_k, config.Flag("norm_topk_prob", true)),
                 .inner_size = config.Size("moe_intermediate_size"),
                 .shared_inner_size = config.Size("shared_expert_intermediate_size"),
                 .activation = ReadActivation(config)};
  moe.routing.shared = RouteOp::SharedExpert::kSigmoidGated;
  return moe;
}

// `has_experts` is asked of each layer.
std::unique_ptr<Model> Build(const TextModel& text, ModelSource& source,
                             bool (*has_experts)(const Config&, int), int default_top_k) {
  const Config& config = text.config;
  const NormStyle norms{.epsilon = text.ReadNorms().epsilon, .offset = 1};
  AttentionOptions attention = ReadHeads(config, 256);
  attention.rope = ReadRope(config, source.weights, attention.head_dim, {.rotary_share = 0.25});
  attention.qkv_bias = attention.output_bias = config.Flag("attention_bias", false);
  attention.qk_norm = norms;
  attention.gated = config.Flag("attn_output_gate", true);

  const auto add_mlp = [&](Decoder& to, ModelSource& from, const std::string& layer, bool sparse) {
    const RmsNorm norm = norms.Load(from, layer + "post_attention_layernorm");
    if (sparse) {
      to.Add<Moe>(from, layer + "mlp", norm, ReadMoe(config, default_top_k));
    } else {
      to.Add<GatedMlp>(from, layer + "mlp", norm, ReadMlp(config));
    }
  };

  auto model = MakeDecoder(text, source, norms, 32768);
  for (int i = 0; i < config.Size("num_hidden_layers"); ++i) {
    if (!source.BeginLayer(i)) continue;
    const std::string layer = text.LayerPrefix(i);
    const RmsNorm norm = norms.Load(source, layer + "input_layernorm");
    if (IsFullAttention(config, i)) {
      model->Add<Attention>(source, layer + "self_attn", norm, attention);
    } else {
      model->Add<DeltaNet>(source, layer + "linear_attn", norm, ReadDeltaNet(config));
    }
    add_mlp(*model, source, layer, has_experts(config, i));
  }
  if (!source.with_mtp) return model;

  attention.drafts = true;
  const auto add_layers = [&](Decoder& to, ModelSource& from) -> const Attention& {
    const std::string layer = "mtp.layers.0.";
    const auto& first = to.Add<Attention>(from, layer + "self_attn",
                                          norms.Load(from, layer + "input_layernorm"), attention);
    add_mlp(to, from, layer, StoredLinear::Exists(from.weights.checkpoint(), layer + "mlp.gate"));
    return first;
  };
  if (StoredLinear::Exists(source.weights.checkpoint(), "mtp.fc")) {
    model->set_drafter(
        std::make_unique<Mtp>(source, *model,
                              MtpOptions{norms, "mtp.fc", "mtp.pre_fc_norm_embedding",
                                         "mtp.pre_fc_norm_hidden", "mtp.norm", add_layers}));
  }
  return model;
}

}  // namespace

std::unique_ptr<Model> BuildQwen35(const TextModel& text, ModelSource& source) {
  return Build(text, source, [](const Config&, int) { return false; }, 0);
}

std::unique_ptr<Model> BuildQwen35Moe(const TextModel& text, ModelSource& source) {
  return Build(text, source, [](const Config&, int) { return true; }, 8);
}

std::unique_ptr<Model> BuildQwen3Next(const TextModel& text, ModelSource& source) {
  return Build(text, source, IsSparseLayer, 10);
}

}  // namespace sluice
