// Gemma 4: five layers over a window for each one over everything, with wider heads there. Every
// sublayer has a norm on both sides, and in some sizes the MLP has experts beside it.

#include <cmath>
#include <optional>

#include "common/error.h"
#include "engine/models/families.h"

namespace sluice {
namespace {

struct GemmaBlock {
  Attention attention;
  AddNormedOp after_attention;
  GatedMlp mlp;
  std::optional<Moe> experts;
  AddNormedOp after_mlp;
};

class Gemma4 final : public Model {
 public:
  using Model::Model;

  void Add(GemmaBlock block) { blocks_.push_back(std::move(block)); }

  Activations Forward(const Pass& pass, Activations residual) const override {
    pass.Receive(residual);
    const Activations first = Branch(pass, residual);
    const Activations second = blocks_.front().experts ? Branch(pass, residual) : Activations{};
    const auto run = [&](const Layer& layer, Activations branch) {
      const Arena::Scope scope(pass.workspace);
      layer.Forward(pass, residual, branch);
      pass.SumResults(branch, branch);
    };
    const auto join = [&](AddNormedOp op, Activations other) {
      op.first = first;
      op.second = other;
      op.residual = residual;
      pass.Emit(op);
    };
    for (const GemmaBlock& block : blocks_) {
      run(block.attention, first);
      join(block.after_attention, {});
      run(block.mlp, first);
      if (block.experts) run(*block.experts, second);
      join(block.after_mlp, second);
    }
    pass.Send(residual);
    return residual;
  }

 private:
  static Activations Branch(const Pass& pass, Activations residual) {
    const Activations zeros = pass.Temporary(residual.rows, residual.cols, FloatType::kF32);
    pass.Emit(ClearOp{zeros});
    return zeros;
  }

  std::vector<GemmaBlock> blocks_;
};

void RefuseOtherKinds(const Config& config) {
  constexpr const char* kSmallModels = "must be 0: the E2B and E4B models are not supported";
  if (config.Count("hidden_size_per_layer_input", 256) != 0)
    config.Refuse("hidden_size_per_layer_input", kSmallModels);
  if (config.Count("num_kv_shared_layers", 0) != 0)
    config.Refuse("num_kv_shared_layers", kSmallModels);
  if (config.Text("use_bidirectional_attention", "vision") != "vision")
    config.Refuse("use_bidirectional_attention", "must leave text causal");
}

// Whatever the list says, the last layer sees everything.
bool Slides(const Config& config, int layer) {
  const std::string type = ReadLayerType(config, layer, {"full_attention", "sliding_attention"});
  return layer + 1 < config.Size("num_hidden_layers") &&
         (type.empty() ? (layer + 1) % 6 != 0 : type == "sliding_attention");
}

// The published configs have keys for the global layers. transformers saves each layer's own.
AttentionOptions ReadHeadsOf(const Config& config, int layer) {
  AttentionOptions heads = ReadHeads(config, 256);
  heads.num_kv_heads = config.Size("num_key_value_heads", 4);
  const Config layers = config.Section("per_layer_config");
  for (const std::string& number : layers.Keys()) {
    if (number != fmt::format("{:0{}}", layer, number.size())) continue;
    const Config own = layers.Section(number);
    heads.head_dim = own.Size("head_dim", heads.head_dim);
    heads.num_kv_heads = own.Size("num_key_value_heads", heads.num_kv_heads);
    for (const std::string& key : own.Keys()) {
      if (own.Unread(key)) own.Refuse(key, "cannot differ between layers");
    }
  }
  if (!config.Has("per_layer_config") && !Slides(config, layer)) {
    heads.head_dim = config.Size("global_head_dim", 512);
    if (config.Flag("attention_k_eq_v", false))
      heads.num_kv_heads = config.Size("num_global_key_value_heads", heads.num_kv_heads);
  }
  CheckHeads(config, heads);
  return heads;
}

AttentionOptions ReadAttention(const TextModel& text, WeightLoader& weights, int layer) {
  const Config& config = text.config;
  if (!config.Has("rope_parameters")) config.Refuse("rope_parameters", "is missing");
  const bool slides = Slides(config, layer);
  AttentionOptions attention = ReadHeadsOf(config, layer);
  attention.rope = ReadRope(config, weights, attention.head_dim, {},
                            slides ? "sliding_attention" : "full_attention");
  attention.scale = 1;
  attention.qkv_bias = attention.output_bias = config.Flag("attention_bias", false);
  attention.qk_norm = text.ReadNorms();
  attention.value_norm = true;
  attention.window = slides ? config.Size("sliding_window", 512) : 0;
  if (!slides && config.Flag("attention_k_eq_v", false)) attention.value_projection = "k_proj";
  return attention;
}

MoeOptions ReadMoe(const TextModel& text, ModelSource& source, const std::string& layer,
                   Activation activation) {
  WeightLoader& weights = source.weights;
  const int hidden = source.hidden_size;
  MoeOptions moe{
      .routing = ReadRouting(text.config, 8, /*normalize=*/true, "top_k_experts"),
      .inner_size = text.config.Size("moe_intermediate_size"),
      .activation = activation,
      .router_norm = RmsNorm{weights.Scales(layer + "router.scale", hidden,
                                            1 / std::sqrt(static_cast<float>(hidden)), 0),
                             text.ReadNorms().epsilon},
      .router = "router.proj",
      // Some quantisers nest them.
      .experts = StoredLinear::Exists(weights.checkpoint(), layer + "moe.experts.0.down_proj")
                     ? "moe.experts"
                     : "experts"};
  moe.routing.expert_scales =
      weights.Floats(layer + "router.per_expert_scale", {moe.routing.num_experts});
  return moe;
}

}  // namespace

std::unique_ptr<Model> BuildGemma4(const TextModel& text, ModelSource& source) {
  const Config& config = text.config;
  RefuseOtherKinds(config);
  const NormStyle norms = text.ReadNorms();
  const MlpOptions mlp{
      .inner_size = config.Size("intermediate_size"),
      .activation = ReadActivation(config, "hidden_activation", "gelu_pytorch_tanh")};
  VocabularyOptions ends = text.ReadVocabulary("embed_tokens", /*tied_by_default=*/true);
  ends.embedding_scale = std::sqrt(static_cast<float>(source.hidden_size));
  ends.logit_cap = static_cast<float>(config.Number("final_logit_softcapping", 0));

  auto model =
      std::make_unique<Gemma4>(Vocabulary(source, norms.Load(source, text.root + ".norm"), ends),
                               ReadContextLength(config, 131072));
  for (int i = 0; i < config.Size("num_hidden_layers"); ++i) {
    if (!source.BeginLayer(i)) continue;
    const std::string layer = text.LayerPrefix(i);
    const auto norm = [&](const char* name) { return norms.Load(source, layer + name); };
    GemmaBlock block{.attention = {source, layer + "self_attn", norm("input_layernorm"),
                                   ReadAttention(text, source.weights, i)},
                     .after_attention = {.norm = norm("post_attention_layernorm")},
                     .mlp = {source, layer + "mlp", norm("pre_feedforward_layernorm"), mlp},
                     .after_mlp = {.norm = norm("post_feedforward_layernorm"),
                                   .scale = source.weights.Floats(layer + "layer_scalar", {1})}};
    if (config.Flag("enable_moe_block", false)) {
      block.experts.emplace(source, layer.substr(0, layer.size() - 1),
                            norm("pre_feedforward_layernorm_2"),
                            ReadMoe(text, source, layer, mlp.activation));
      block.after_mlp.first_norm = norm("post_feedforward_layernorm_1");
      block.after_mlp.second_norm = norm("post_feedforward_layernorm_2");
    }
    model->Add(std::move(block));
  }
  return model;
}

}  // namespace sluice
