// DeepSeek-V4: four streams, attention over a window and over pools of the whole context, and
// experts that the first layers choose by the token alone. The first release has an MTP layer.

#include "common/error.h"
#include "engine/layers/compressed_attention.h"
#include "engine/models/families.h"
#include "engine/models/hyper_mtp.h"
#include "engine/models/latent_conventions.h"

namespace sluice {
namespace {

constexpr const char* kSliding = "sliding_attention";
constexpr const char* kSparse = "compressed_sparse_attention";
constexpr const char* kHeavy = "heavily_compressed_attention";

// The makers' names, or those that transformers saves.
struct Names {
  explicit Names(const Checkpoint& checkpoint) {
    if (checkpoint.Find("model.norm.weight") == nullptr) return;
    root = "model.";
    embedding = "model.embed_tokens";
    merge = "model.hc_head.hc_";
    if (checkpoint.Find("model.layers.0.attn.norm.weight") != nullptr) key_norm = "norm";
  }

  std::string root;
  std::string embedding = "embed";
  std::string merge = "hc_head_";
  const char* key_norm = "kv_norm";
};

std::string ReadAttentionType(const Config& config, int layer) {
  if (config.Has("layer_types")) return ReadLayerType(config, layer, {kSliding, kSparse, kHeavy});
  const std::vector<int> ratios = config.Counts("compress_ratios");
  if (layer >= std::ssize(ratios))
    config.Refuse("compress_ratios", "must have one entry for each layer");
  if (ratios[layer] == 0) return kSliding;
  if (ratios[layer] != 4 && ratios[layer] != 128)
    config.Refuse("compress_ratios", "takes 0, 4 and 128");
  return ratios[layer] == 4 ? kSparse : kHeavy;
}

// Layers with pools have a rope of their own, which alone is scaled.
InterleavedRope ReadRopeOf(const Config& config, WeightLoader& weights, int head_dim, bool pools) {
  RequireFlag(config, "rope_interleave", true);
  const bool nested = RopeSection(config).Has("compress");
  Config section = RopeSection(config).Section(pools ? "compress" : "main");
  if (pools && !nested) {
    constexpr const char* kOwn = "compress_rope_parameters";
    section = config.Has(kOwn) ? config.Section(kOwn) : RopeSection(config);
  }
  double theta =
      pools ? config.Number("compress_rope_theta", 160000) : config.Number("rope_theta", 10000);
  double share = config.Number("partial_rotary_factor",
                               1.0 * config.Size("qk_rope_head_dim", head_dim / 8) / head_dim);
  if (nested) {
    theta = section.Number("rope_theta", theta);
    share = section.Number("partial_rotary_factor", share);
  }
  const auto dim = static_cast<int>(head_dim * std::min(share, 1.0));
  if (dim == 0 || dim % 2 != 0 || dim > config.Size("index_head_dim", InterleavedRope::kMaxDim))
    config.Refuse("qk_rope_head_dim", "must be even, and no more than index_head_dim");
  const Rope rope = ReadScaledRope(config, section, weights, dim, theta);
  if (section.Number("attention_factor", nested ? rope.scale : 1) != 1)
    section.Refuse("attention_factor", "must be 1");
  return {rope.frequencies, dim};
}

class Builder {
 public:
  Builder(const TextModel& text, ModelSource& source)
      : config_(text.config),
        names_(source.weights.checkpoint()),
        norms_(text.ReadNorms()),
        context_length_(ReadContextLength(config_, 1 << 20)),
        connection_(ReadHyperConnection(config_, norms_.epsilon)),
        indexer_(ReadIndexer(config_, 64, config_.Size("index_topk", 512), context_length_)) {
    for (const char* key : {"attention_bias", "mlp_bias"}) RequireFlag(config_, key, false);
    for (const char* key : {"num_key_value_heads", "n_shared_experts"})
      RequireCount(config_, key, 1);
  }

  std::unique_ptr<Model> Build(const TextModel& text, ModelSource& source) const {
    VocabularyOptions ends = text.ReadVocabulary();
    ends.embedding = names_.embedding;
    if (!StoredLinear::Exists(source.weights.checkpoint(), ends.head)) ends.head = "head";
    Vocabulary vocabulary(source, norms_.Load(source, names_.root + "norm"), ends);
    auto model = std::make_unique<HyperDecoder>(std::move(vocabulary), context_length_,
                                                LoadMerge(source, names_.merge), true);
    for (int i = 0; i < config_.Size("num_hidden_layers"); ++i) {
      if (!source.BeginLayer(i)) continue;
      const std::string layer = fmt::format("{}layers.{}.", names_.root, i);
      AddAttention(*model, source, layer, ReadAttention(source, ReadAttentionType(config_, i)));
      const std::string type = ReadLayerType(config_, i, {"hash_moe", "moe"}, "mlp_layer_types");
      AddExperts(*model, source, layer,
                 type.empty() ? i < config_.Count("num_hash_layers", 3) : type == "hash_moe");
    }
    // The later release has another kind of drafter under the same prefix.
    if (source.with_mtp && StoredLinear::Exists(source.weights.checkpoint(), "mtp.0.e_proj"))
      model->set_drafter(BuildMtp(source, *model));
    return model;
  }

 private:
  HyperConnectionOp LoadMerge(ModelSource& source, const std::string& prefix) const {
    HyperConnectionOp merge = connection_;
    merge.num_mixes = HyperConnectionOp::kStreams;
    return HyperDecoder::LoadConnection(source, merge, prefix);
  }

  CompressedAttentionOptions ReadAttention(ModelSource& source, const std::string& type) const {
    CompressedAttentionOptions attention{
        .num_heads = config_.Size("num_attention_heads", 64),
        .head_dim = ReadMultiple(config_, "head_dim", 512, 32, LatentAttentionOp::kMaxValueDim),
        .query_rank = ReadMultiple(config_, "q_lora_rank", 1024, 8),
        .output_groups = config_.Size("o_groups", 8),
        .output_rank = ReadMultiple(config_, "o_lora_rank", 1024, 8),
        .window = config_.Size("sliding_window", 128),
        .key_norm = names_.key_norm};
    if (attention.num_heads % attention.output_groups != 0)
      config_.Refuse("o_groups", "must divide num_attention_heads");
    attention.rope = ReadRopeOf(config_, source.weights, attention.head_dim, type != kSliding);
    if (type == kSliding) return attention;
    const int usual = type == kSparse ? config_.Size("compress_rate_csa", 4)
                                      : config_.Size("compress_rate_hca", 128);
    attention.pool_tokens = ReadMultiple(config_.Section("compress_rates"), type, usual, 1, 256);
    if (type == kSparse) attention.indexer = indexer_;
    return attention;
  }

  const CachingLayer& AddAttention(HyperDecoder& to, ModelSource& from, const std::string& layer,
                                   const CompressedAttentionOptions& options) const {
    const HyperConnectionOp connection =
        HyperDecoder::LoadConnection(from, connection_, layer + "hc_attn_");
    return to.Add<CompressedAttention>(connection, from, layer + "attn",
                                       norms_.Load(from, layer + "attn_norm"), options);
  }

  void AddExperts(HyperDecoder& to, ModelSource& from, const std::string& layer,
                  bool hashed) const {
    const std::string scoring = config_.Text("scoring_func", "sqrtsoftplus");
    if (scoring != "sigmoid") RequireText(config_, "scoring_func", "sqrtsoftplus");
    const int inner = config_.Size("moe_intermediate_size");
    MoeOptions moe{
        .routing = ReadScoredRouting(
            config_, "n_routed_experts", "num_experts_per_tok",
            scoring == "sigmoid" ? RouteOp::Scoring::kSigmoid : RouteOp::Scoring::kSqrtSoftplus,
            1.5),
        .inner_size = inner,
        .shared_inner_size = inner,
        .activation = ReadClampedSwiglu(config_),
        .shared_expert = "shared_experts"};
    if (hashed) {
      moe.routing.fixed_experts = from.weights.FixedExperts(layer + "ffn.gate.tid2eid",
                                                            to.vocabulary().size(), moe.routing);
    } else {
      moe.routing.choice_bias =
          from.weights.Floats(layer + "ffn.gate.bias", {moe.routing.num_experts});
    }
    const HyperConnectionOp connection =
        HyperDecoder::LoadConnection(from, connection_, layer + "hc_ffn_");
    to.Add<MoeBesideMlp>(connection, from, layer + "ffn", norms_.Load(from, layer + "ffn_norm"),
                         moe);
  }

  std::unique_ptr<Drafter> BuildMtp(ModelSource& source, const Model& model) const {
    const std::string layer = "mtp.0.";
    const auto add_layers = [&](HyperDecoder& to, ModelSource& from) -> const CachingLayer& {
      CompressedAttentionOptions attention = ReadAttention(from, kSliding);
      attention.drafts = true;
      const CachingLayer& first = AddAttention(to, from, layer, attention);
      AddExperts(to, from, layer, /*hashed=*/false);
      return first;
    };
    return std::make_unique<HyperMtp>(
        source, model,
        HyperMtpOptions{norms_, layer, LoadMerge(source, layer + "hc_head_"), add_layers});
  }

  const Config& config_;
  Names names_;
  NormStyle norms_;
  int context_length_;
  HyperConnectionOp connection_;
  IndexerOptions indexer_;
};

}  // namespace

std::unique_ptr<Model> BuildDeepseekV4(const TextModel& text, ModelSource& source) {
  return Builder(text, source).Build(text, source);
}

}  // namespace sluice
