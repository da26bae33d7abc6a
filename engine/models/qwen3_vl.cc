// Qwen3-VL's text model: Qwen3, dense or with experts, whose first layers take deepstack's levels.

#include "engine/models/families.h"
#include "engine/vision/splice.h"
#include "engine/vision/towers.h"

namespace sluice {
namespace {

// The published stacks of experts are transposed, and those that transformers 5 saves are not. It
// tells them apart by their shapes too.
std::vector<StoredExpert> FindEitherWay(const Checkpoint& checkpoint, const std::string& module,
                                        int count, ExpertSize size) {
  const StoredTensor* stacked = checkpoint.Find(module + ".gate_up_proj");
  if (stacked == nullptr) return FindExperts(checkpoint, module, count, size);
  const auto first_of = [&](const StoredTensor& stack, int rows, int cols) {
    return StoredLinear::First(stack, count, rows, cols, stack.shape != Shape{count, rows, cols});
  };
  const auto [hidden, inner] = size;
  StoredLinear gate_up = first_of(*stacked, 2 * inner, hidden);
  StoredLinear down = first_of(checkpoint.Get(module + ".down_proj"), hidden, inner);
  // A square stack has the other's order.
  if (hidden == 2 * inner) gate_up.transposed = down.transposed;
  if (hidden == inner) down.transposed = gate_up.transposed;
  std::vector<StoredExpert> experts;
  for (int i = 0; i < count; ++i) {
    gate_up.index = down.index = i;
    experts.push_back({{gate_up}, {down}});
  }
  return experts;
}

std::unique_ptr<Model> Build(const TextModel& text, ModelSource& source, bool has_experts) {
  const Config& config = text.config;
  const NormStyle norms = text.ReadNorms();
  AttentionOptions attention = ReadHeads(config, has_experts ? 0 : 128);
  attention.rope = ReadRope(config, source.weights, attention.head_dim, {.theta = 500000});
  attention.qkv_bias = attention.output_bias = config.Flag("attention_bias", false);
  attention.qk_norm = norms;
  const int levels = DeepstackLevels(text);

  auto model = MakeDecoder(text, source, norms, 128000);
  for (int i = 0; i < config.Size("num_hidden_layers"); ++i) {
    if (!source.BeginLayer(i, /*may_begin_stage=*/i >= levels)) continue;
    const std::string layer = text.LayerPrefix(i);
    model->Add<Attention>(source, layer + "self_attn",
                          norms.Load(source, layer + "input_layernorm"), attention);
    const RmsNorm norm = norms.Load(source, layer + "post_attention_layernorm");
    const int level = i < levels ? i + 1 : 0;
    if (has_experts && IsSparseLayer(config, i)) {
      const MoeOptions moe{.routing = ReadRouting(config, 4, config.Flag("norm_topk_prob", true)),
                           .inner_size = config.Size("moe_intermediate_size"),
                           .activation = ReadActivation(config),
                           .find_experts = FindEitherWay};
      model->Add<WithDeepstack<Moe>>(level, source, layer + "mlp", norm, moe);
    } else {
      model->Add<WithDeepstack<GatedMlp>>(level, source, layer + "mlp", norm, ReadMlp(config));
    }
  }
  return model;
}

}  // namespace

std::unique_ptr<Model> BuildQwen3Vl(const TextModel& text, ModelSource& source) {
  return Build(text, source, /*has_experts=*/false);
}

std::unique_ptr<Model> BuildQwen3VlMoe(const TextModel& text, ModelSource& source) {
  return Build(text, source, /*has_experts=*/true);
}

}  // namespace sluice
