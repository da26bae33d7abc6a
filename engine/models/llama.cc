// Llama and the dense families that differ from it only in the options of their layers.

#include "engine/models/families.h"

namespace sluice {
namespace {

struct LlamaOptions {
  AttentionOptions attention;
  std::vector<int> windows;  // For each layer. Empty if none slides.
  bool mlp_bias = false;
  int default_context = 0;
};

std::unique_ptr<Model> Build(const TextModel& text, ModelSource& source, LlamaOptions options) {
  const NormStyle norms = text.ReadNorms();
  options.attention.rope = ReadRope(text.config, source.weights, options.attention.head_dim);
  MlpOptions mlp = ReadMlp(text.config);
  mlp.bias = options.mlp_bias;

  auto model = MakeDecoder(text, source, norms, options.default_context);
  for (int i = 0; i < text.config.Size("num_hidden_layers"); ++i) {
    if (!source.BeginLayer(i)) continue;
    const std::string layer = text.LayerPrefix(i);
    if (!options.windows.empty()) options.attention.window = options.windows[i];
    model->Add<Attention>(source, layer + "self_attn",
                          norms.Load(source, layer + "input_layernorm"), options.attention);
    model->Add<GatedMlp>(source, layer + "mlp",
                         norms.Load(source, layer + "post_attention_layernorm"), mlp);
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

std::unique_ptr<Model> BuildLlama(const TextModel& text, ModelSource& source) {
  AttentionOptions attention = ReadHeads(text.config);
  attention.qkv_bias = attention.output_bias = text.config.Flag("attention_bias", false);
  return Build(text, source,
               {.attention = attention,
                .mlp_bias = text.config.Flag("mlp_bias", false),
                .default_context = 2048});
}

std::unique_ptr<Model> BuildMistral(const TextModel& text, ModelSource& source) {
  return Build(text, source,
               {.attention = ReadHeads(text.config),
                .windows = ReadWindows(text.config, 0),
                .default_context = 131072});
}

std::unique_ptr<Model> BuildQwen2(const TextModel& text, ModelSource& source) {
  AttentionOptions attention = ReadHeads(text.config);
  attention.qkv_bias = true;
  return Build(
      text, source,
      {.attention = attention, .windows = QwenWindows(text.config), .default_context = 32768});
}

std::unique_ptr<Model> BuildQwen3(const TextModel& text, ModelSource& source) {
  AttentionOptions attention = ReadHeads(text.config, 128);
  attention.qkv_bias = attention.output_bias = text.config.Flag("attention_bias", false);
  attention.qk_norm = text.ReadNorms();
  return Build(
      text, source,
      {.attention = attention, .windows = QwenWindows(text.config), .default_context = 32768});
}

}  // namespace sluice
