// GLM-5.3: four streams, three layers of KDA for each one of latent attention over the tokens that
// an indexer picks, and an MTP layer after the last.

#include "common/error.h"
#include "engine/models/families.h"
#include "engine/models/hyper_decoder.h"
#include "engine/models/latent_conventions.h"
#include "engine/models/mtp.h"

namespace sluice {
namespace {

KdaOptions ReadLinearAttention(const Config& config) {
  CheckConvolution(config, "linear_conv_kernel_dim");
  RequireFlag(config.Section("linear_attn_config"), "safe_gate", true);
  if (config.IsNull("linear_lower_bound")) config.Refuse("linear_lower_bound", "must be below 0");
  return ReadKda(
      config, {.num_heads = config.Size("linear_num_heads", 64),
               .head_dim = ReadMultiple(config, "linear_head_dim", 128, 8, KdaOp::kMaxHeadDim),
               .lower_bound = static_cast<float>(config.SignedNumber("linear_lower_bound", -5))});
}

MlaOptions ReadSparseAttention(const Config& config, const NormStyle& norms, int context_length) {
  RequireCount(config, "qk_rope_head_dim", 0);
  RequireCount(config, "index_topk_freq", 1);
  for (const char* key : {"index_kpool_always_select_tail", "index_kpool_compress"})
    RequireFlag(config, key, true);
  if (config.Has("index_topk_pattern") && !config.Has("indexer_types"))
    config.Refuse("index_topk_pattern", "is not supported: every layer must have its own indexer");
  MlaOptions mla =
      ReadMla(config, {.num_heads = 64, .key_dim = 256, .value_dim = 256, .inner_norms = norms});
  mla.pool_tokens = config.Size("index_kpool", 16);
  if (kPageTokens % mla.pool_tokens != 0)
    config.Refuse("index_kpool", fmt::format("must divide {}", kPageTokens));
  const int tokens = ReadMultiple(config, "index_topk", 2048, mla.pool_tokens);
  mla.indexer = ReadIndexer(config, 32, tokens / mla.pool_tokens, context_length);
  return mla;
}

MoeOptions ReadMoe(const Config& config, ModelSource& source, const std::string& module) {
  RequireText(config, "scoring_func", "sigmoid");
  const int inner = config.Size("moe_intermediate_size");
  MoeOptions moe{.routing = ReadScoredRouting(config, "n_routed_experts", "num_experts_per_tok",
                                              RouteOp::Scoring::kSigmoid, 2.5),
                 .inner_size = inner,
                 .shared_inner_size = inner * config.Size("n_shared_experts", 1),
                 .activation = ReadClampedSwiglu(config),
                 .shared_expert = "shared_experts"};
  moe.routing.choice_bias =
      source.weights.Floats(module + ".gate.e_score_correction_bias", {moe.routing.num_experts});
  return moe;
}

bool IsLinear(const Config& config, int layer) {
  const std::string type = ReadLayerType(
      config, layer, {"linear_attention", "deepseek_sparse_attention", "full_attention"});
  return type.empty() ? layer % 4 != 3 : type == "linear_attention";
}

bool IsDense(const Config& config, int layer) {
  const std::string type = ReadLayerType(config, layer, {"dense", "sparse"}, "mlp_layer_types");
  return type.empty() ? layer < config.Count("first_k_dense_replace", 3) : type == "dense";
}

// Its residual is one stream.
std::unique_ptr<Drafter> BuildMtp(const Config& config, ModelSource& source, const Model& model,
                                  const std::string& layer, MlaOptions mla) {
  const NormStyle norms = mla.inner_norms;
  mla.drafts = true;
  const auto add_layers = [&](Decoder& to, ModelSource& from) -> const CachingLayer& {
    const auto& first =
        to.Add<Mla>(from, layer + "self_attn", norms.Load(from, layer + "input_layernorm"), mla);
    const RmsNorm norm = norms.Load(from, layer + "post_attention_layernorm");
    to.Add<MoeBesideMlp>(from, layer + "mlp", norm, ReadMoe(config, from, layer + "mlp"));
    return first;
  };
  return std::make_unique<Mtp>(source, model,
                               MtpOptions{norms, layer + "eh_proj", layer + "enorm",
                                          layer + "hnorm", layer + "shared_head.norm", add_layers});
}

}  // namespace

std::unique_ptr<Model> BuildGlm5(const TextModel& text, ModelSource& source) {
  const Config& config = text.config;
  RequireFlag(config, "mhc", true);
  const NormStyle norms = text.ReadNorms(1e-5);
  const int context_length = ReadContextLength(config, 1 << 20);
  const HyperConnectionOp constants = ReadHyperConnection(config, norms.epsilon);
  const KdaOptions kda = ReadLinearAttention(config);
  const MlaOptions mla = ReadSparseAttention(config, norms, context_length);

  auto model = std::make_unique<HyperDecoder>(
      Vocabulary(source, norms.Load(source, text.root + ".norm"), text.ReadVocabulary()),
      context_length, HyperConnectionOp{}, /*ends_in_streams=*/false);
  const int layers = config.Size("num_hidden_layers");
  for (int i = 0; i < layers; ++i) {
    if (!source.BeginLayer(i)) continue;
    const std::string layer = text.LayerPrefix(i);
    HyperConnectionOp connection =
        HyperDecoder::LoadConnection(source, constants, layer + "hc_attn_");
    RmsNorm norm = norms.Load(source, layer + "input_layernorm");
    if (IsLinear(config, i)) {
      model->Add<Kda>(connection, source, layer + "self_attn", norm, kda);
    } else {
      ReadLayerType(config, i, {"full"}, "indexer_types");
      model->Add<Mla>(connection, source, layer + "self_attn", norm, mla);
    }
    connection = HyperDecoder::LoadConnection(source, constants, layer + "hc_ffn_");
    norm = norms.Load(source, layer + "post_attention_layernorm");
    if (IsDense(config, i)) {
      model->Add<GatedMlp>(connection, source, layer + "mlp", norm,
                           MlpOptions{config.Size("intermediate_size"), ReadClampedSwiglu(config)});
    } else {
      model->Add<MoeBesideMlp>(connection, source, layer + "mlp", norm,
                               ReadMoe(config, source, layer + "mlp"));
    }
  }

  const std::string mtp = text.LayerPrefix(layers);
  if (!StoredLinear::Exists(source.weights.checkpoint(), mtp + "eh_proj")) return model;
  source.weights.Skip(mtp);
  if (source.with_mtp) model->set_drafter(BuildMtp(config, source, *model, mtp, mla));
  return model;
}

}  // namespace sluice
