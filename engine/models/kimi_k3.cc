// Kimi-K3: three layers of KDA for each one of latent attention, experts on a narrower projection,
// and a residual that attends to the sums of blocks of layers.

#include <algorithm>

#include "common/error.h"
#include "engine/layers/latent_moe.h"
#include "engine/models/families.h"
#include "engine/models/latent_conventions.h"

namespace sluice {
namespace {

// The makers' model has this in the attention's two inner norms, whatever the config says.
constexpr float kInnerEpsilon = 1e-6F;

class KimiK3 final : public Model {
 public:
  KimiK3(const ModelSource& source, Vocabulary vocabulary, int context_length,
         const AttentionResidualOp& last)
      : Model(std::move(vocabulary), context_length), leads_(source.shard.rank == 0), last_(last) {}

  // For a block that ends in an earlier stage.
  void AddEarlierBlock() { ++last_.num_blocks; }
  void Add(const AttentionResidualOp& mix, std::unique_ptr<Layer> layer) {
    mixes_.push_back(mix);
    mixes_.back().num_blocks = last_.num_blocks;
    last_.num_blocks += mix.ends_block ? 1 : 0;
    layers_.push_back(std::move(layer));
  }

  Activations Forward(const Pass& pass, Activations running) const override {
    const Activations input = pass.Kept(running.cols, FloatType::kF32);
    const Arena::Scope scope(pass.workspace);
    auto* const blocks =
        pass.workspace.Take<float>(size_t{1} * last_.num_blocks * running.rows * running.cols);
    const auto mix = [&](AttentionResidualOp op) {
      op.blocks = blocks;
      op.sum = running;
      op.output = input;
      pass.Emit(op);
    };
    const auto block = [&](size_t index) {
      return Activations{blocks + index * running.rows * running.cols, FloatType::kF32,
                         running.rows, running.cols};
    };
    pass.Receive(running);
    for (int i = 0; i < mixes_.front().num_blocks; ++i) pass.Receive(block(i));
    const bool in_place = leads_ && !pass.bf16_sums;  // As in Decoder.
    const Activations sum =
        in_place ? running : pass.Temporary(running.rows, running.cols, FloatType::kF32);
    if (!in_place) pass.Emit(ClearOp{sum});
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Arena::Scope one_layer(pass.workspace);
      mix(mixes_[i]);
      layers_[i]->Forward(pass, input, sum);
      pass.SumResults(sum, running);
    }
    pass.Send(running);
    for (int i = 0; i < last_.num_blocks; ++i) pass.Send(block(i));
    if (pass.stage.is_last()) mix(last_);
    return input;
  }

 private:
  bool leads_;
  AttentionResidualOp last_;
  std::vector<AttentionResidualOp> mixes_;
  std::vector<std::unique_ptr<Layer>> layers_;
};

Activation ReadSitu(const Config& config) {
  RequireText(config, "hidden_act", "situ");
  const auto limit = [&](const char* key) {
    if (config.Number(key) == 0) config.Refuse(key, "must be above 0");
    return static_cast<float>(config.Number(key));
  };
  return {Activation::Kind::kSitu, limit("activation_situ_beta"),
          limit("activation_situ_linear_beta")};
}

std::unique_ptr<Layer> BuildMlp(const TextModel& text, ModelSource& source, int index) {
  const Config& config = text.config;
  const std::string layer = text.LayerPrefix(index);
  const RmsNorm norm = text.ReadNorms(1e-5).Load(source, layer + "post_attention_layernorm");
  if (index < config.Count("first_k_dense_replace", 0) ||
      index % config.Size("moe_layer_freq", 1) != 0) {
    return std::make_unique<GatedMlp>(
        source, layer + "mlp", norm,
        MlpOptions{config.Size("intermediate_size"), ReadSitu(config)});
  }
  RequireText(config, "moe_router_activation_func", "sigmoid");
  if (!config.Flag("latent_moe_use_norm", false))
    config.Refuse("latent_moe_use_norm", "must be true");
  const std::string module = layer + "block_sparse_moe";
  const int inner = config.Size("moe_intermediate_size");
  MoeOptions moe{.routing = ReadScoredRouting(config, "num_experts", "num_experts_per_token",
                                              RouteOp::Scoring::kSigmoid, 1),
                 .inner_size = inner,
                 .shared_inner_size = inner * config.Size("num_shared_experts"),
                 .latent_size = config.Size("routed_expert_hidden_size"),
                 .activation = ReadSitu(config),
                 .shared_expert = "shared_experts"};
  moe.routing.choice_bias =
      source.weights.Floats(module + ".gate.e_score_correction_bias", {moe.routing.num_experts});
  return std::make_unique<LatentMoe>(source, module, norm, moe);
}

}  // namespace

std::unique_ptr<Model> BuildKimiK3(const TextModel& text, ModelSource& source) {
  const Config& config = text.config;
  const NormStyle norms = text.ReadNorms(1e-5);
  const KdaOptions kda = ReadKda(config, {.num_heads = 96, .head_dim = 128, .padded_a_log = true});
  const MlaOptions mla = ReadMla(config, {.num_heads = 96,
                                          .key_dim = 128,
                                          .shared_key_dim = 64,
                                          .value_dim = 128,
                                          .inner_norms = {kInnerEpsilon},
                                          .gated = config.Flag("mla_use_output_gate", false)});
  const int layers = config.Size("num_hidden_layers");
  const int block_layers = config.Size("attn_res_block_size");
  if ((layers - 1) / block_layers >= AttentionResidualOp::kMaxBlocks) {
    config.Refuse("attn_res_block_size",
                  fmt::format("must make {} blocks at most", AttentionResidualOp::kMaxBlocks));
  }
  const auto load_mix = [&](const std::string& prefix, bool ends_block) {
    return AttentionResidualOp{
        .norm = norms.Load(source, prefix + "_res_norm"),
        .query = source.weights.Floats(prefix + "_res_proj.weight", {1}, {source.hidden_size}),
        .ends_block = ends_block};
  };

  Vocabulary vocabulary(source, norms.Load(source, text.root + ".norm"), text.ReadVocabulary());
  auto model =
      std::make_unique<KimiK3>(source, std::move(vocabulary), ReadContextLength(config, 1 << 20),
                               load_mix(text.root + ".output_attn", false));
  // These count from 1.
  const std::vector<int> linear = config.Section("linear_attn_config").Counts("kda_layers");
  for (int i = 0; i < layers; ++i) {
    if (i < source.stage.first_layer && i % block_layers == 0) model->AddEarlierBlock();
    if (!source.BeginLayer(i)) continue;
    const std::string layer = text.LayerPrefix(i);
    AttentionResidualOp mix = load_mix(layer + "self_attention", i % block_layers == 0);
    const RmsNorm norm = norms.Load(source, layer + "input_layernorm");
    if (std::ranges::count(linear, i + 1) > 0) {
      model->Add(mix, std::make_unique<Kda>(source, layer + "self_attn", norm, kda));
    } else {
      model->Add(mix, std::make_unique<Mla>(source, layer + "self_attn", norm, mla));
    }
    mix = load_mix(layer + "mlp", false);
    model->Add(mix, BuildMlp(text, source, i));
  }
  return model;
}

}  // namespace sluice
