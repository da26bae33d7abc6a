// Llama and the dense families that differ from it only in the options of their layers.

#include "engine/layers/attention.h"
#include "engine/layers/gated_mlp.h"
#include "engine/layers/layer_types.h"
#include "engine/layers/rope.h"
#include "engine/models/families.h"

namespace sluice {
namespace {

struct LlamaOptions {
  AttentionOptions attention;
  std::vector<int> windows;  // For each layer. Empty if none slides.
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

// Unless layer_types says which layers slide, those after the first `full_layers` do.
std::vector<int> ReadWindows(const Config& config, size_t full_layers) {
  std::vector<int> windows(config.Size("num_hidden_layers"));
  for (size_t i = 0; i < windows.size(); ++i) {
    const std::string type = ReadLayerType(config, i, {"full_attention", "sliding_attention"});
    const bool slides = type.empty() ? i >= full_layers : type == "sliding_attention";
    if (slides) windows[i] = ReadSlidingWindow(config);
  }
  return windows;
}

std::vector<int> QwenWindows(const Config& config) {
  if (!config.Flag("use_sliding_window", false)) return {};
  return ReadWindows(config, config.Count("max_window_layers", 28));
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
  return Build(source, {.attention = ReadAttentionOptions(source),
                        .windows = ReadWindows(source.config, 0),
                        .default_context = 131072});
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
