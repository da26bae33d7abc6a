// Nemotron-H: each layer is one of Mamba-2, attention with no rope, and an MLP.

#include <map>

#include "engine/layers/squared_mlp.h"
#include "engine/models/families.h"

namespace sluice {
namespace {

// M, * or - for each layer. transformers saves a list in the published pattern's place.
std::string ReadPattern(const Config& config) {
  constexpr const char* kList = "layers_block_type";
  std::string pattern = config.Has(kList) ? "" : config.Text("hybrid_override_pattern");
  if (pattern.find_first_not_of("M*-") != std::string::npos)
    config.Refuse("hybrid_override_pattern",
                  "takes M, * and -: layers of experts are not supported");
  const std::map<std::string, char> letters = {
      {"linear_attention", 'M'}, {"full_attention", '*'}, {"mlp", '-'}};
  for (size_t i = 0; i < config.Texts(kList).size(); ++i)
    pattern +=
        letters.at(ReadLayerType(config, i, {"linear_attention", "full_attention", "mlp"}, kList));
  return pattern;
}

// time_step_min is for initialising the weights. transformers wrongly floors the step there.
Mamba2Options ReadMamba(const Config& config, float epsilon) {
  // The second spelling of each is an older one.
  const auto either = [&](const char* key, const char* old) { return config.Has(old) ? old : key; };
  RequireSilu(config, "mamba_hidden_act");
  CheckConvolution(config, either("conv_kernel", "mamba_d_conv"));
  const int groups = config.Size(either("n_groups", "mamba_n_groups"), 8);
  return CompleteMamba2(config,
                        {.num_heads = config.Size("mamba_num_heads", 128),
                         .num_groups = groups,
                         .head_dim = config.Size("mamba_head_dim", 64),
                         .state_dim = config.Size("ssm_state_size", 128),
                         .norm_groups = groups,
                         .bias = config.Flag("use_bias", false),
                         .conv_bias = config.Flag(either("use_conv_bias", "mamba_conv_bias"), true),
                         .norm_epsilon = epsilon},
                        either("time_step_limit", "mamba_dt_limit"));
}

}  // namespace

std::unique_ptr<Model> BuildNemotronH(const TextModel& text, ModelSource& source) {
  const Config& config = text.config;
  const NormStyle norms = text.ReadNorms(1e-5, "layer_norm_epsilon");
  if (config.Text("mlp_hidden_act", "relu2") != "relu2")
    config.Refuse("mlp_hidden_act", "must be relu2");
  const Mamba2Options mamba = ReadMamba(config, norms.epsilon);
  const AttentionOptions attention = ReadHeads(config, config.Size("attention_head_dim", 128));

  Vocabulary vocabulary(source, norms.Load(source, text.root + ".norm_f"),
                        text.ReadVocabulary("embeddings"));
  auto model =
      std::make_unique<Decoder>(source, std::move(vocabulary), ReadContextLength(config, 4096));
  const std::string pattern = ReadPattern(config);
  for (int i = 0; i < std::ssize(pattern); ++i) {
    if (!source.BeginLayer(i)) continue;
    const char kind = pattern[i];
    const std::string layer = text.LayerPrefix(i);
    const RmsNorm norm = norms.Load(source, layer + "norm");
    if (kind == 'M') {
      model->Add<Mamba2>(source, layer + "mixer", norm, mamba);
    } else if (kind == '*') {
      model->Add<Attention>(source, layer + "mixer", norm, attention);
    } else {
      model->Add<SquaredMlp>(source, layer + "mixer", norm, config.Size("intermediate_size"),
                             config.Flag("mlp_bias", false));
    }
  }
  return model;
}

}  // namespace sluice
