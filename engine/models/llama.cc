// Llama and the dense families that differ from it only in the options of their layers.

#include "engine/layers/attention.h"
#include "engine/layers/gated_mlp.h"
#include "engine/layers/rope.h"
#include "engine/models/families.h"

namespace sluice {
namespace {

struct LlamaOptions {
  AttentionOptions attention;
  std::vector<int> windows;  // For each layer, if they differ.
  bool mlp_bias = false;
  int default_context = 0;
};

Model Build(ModelSource& source, LlamaOptions options) {
  Model model(source, ReadContextLength(source.config, options.default_context));
  for (int i = 0; i < source.config.Size("num_hidden_layers"); ++i) {
    const std::string layer = source.LayerPrefix(i);
    if (!options.windows.empty()) options.attention.window = options.windows[i];
    model.Add<Attention>(source, layer + "self_attn", source.Norm(layer + "input_layernorm"),
                         options.attention);
    model.Add<GatedMlp>(source, layer + "mlp", source.Norm(layer + "post_attention_layernorm"),
                        options.mlp_bias);
  }
  return model;
}

std::vector<int> QwenWindows(const Config& config) {
  if (!config.Flag("use_sliding_window", false)) return {};
  std::vector<int> windows(config.Size("num_hidden_layers"));
  const std::vector<std::string> types = config.Texts("layer_types");
  if (!types.empty() && types.size() != windows.size()) {
    config.Refuse("layer_types", "must have one entry for each layer");
  }
  const size_t full_layers = config.Count("max_window_layers", 28);
  for (size_t i = 0; i < windows.size(); ++i) {
    const bool slides = types.empty() ? i >= full_layers : types[i] == "sliding_attention";
    if (slides) windows[i] = ReadSlidingWindow(config);
  }
  return windows;
}

}  // namespace

Model BuildLlama(ModelSource& source) {
  AttentionOptions attention = ReadAttentionOptions(source);
  attention.qkv_bias = attention.output_bias = source.config.Flag("attention_bias", false);
  return Build(source, {.attention = attention,
                        .mlp_bias = source.config.Flag("mlp_bias", false),
                        .default_context = 2048});
}

Model BuildMistral(ModelSource& source) {
  AttentionOptions attention = ReadAttentionOptions(source);
  attention.window = ReadSlidingWindow(source.config);
  return Build(source, {.attention = attention, .default_context = 131072});
}

Model BuildQwen2(ModelSource& source) {
  AttentionOptions attention = ReadAttentionOptions(source);
  attention.qkv_bias = true;
  return Build(
      source,
      {.attention = attention, .windows = QwenWindows(source.config), .default_context = 32768});
}

Model BuildQwen3(ModelSource& source) {
  AttentionOptions attention = ReadAttentionOptions(source, {.head_dim = 128});
  attention.qkv_bias = attention.output_bias = source.config.Flag("attention_bias", false);
  attention.qk_norm = true;
  return Build(
      source,
      {.attention = attention, .windows = QwenWindows(source.config), .default_context = 32768});
}

}  // namespace sluice
