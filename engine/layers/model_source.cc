#include "engine/layers/model_source.h"

#include "common/error.h"

namespace sluice {
namespace {

std::string FindRoot(const Checkpoint& checkpoint) {
  for (const std::string root : {"model.language_model", "language_model.model"}) {
    if (checkpoint.Find(root + ".embed_tokens.weight") != nullptr) return root;
  }
  return "model";
}

}  // namespace

ModelSource::ModelSource(const Config& whole_config, WeightLoader& weights, KvType kv_type,
                         Offload offload)
    : config(whole_config.Has("text_config") ? whole_config.Section("text_config") : whole_config),
      weights(weights),
      root(FindRoot(weights.checkpoint())),
      hidden_size(config.Size("hidden_size")),
      tied_embeddings(config.Flag("tie_word_embeddings", false) ||
                      whole_config.Flag("tie_word_embeddings", false)),
      kv_type(kv_type),
      offload(offload) {}

std::string ModelSource::LayerPrefix(int index) const {
  return fmt::format("{}.layers.{}.", root, index);
}

RmsNorm ModelSource::Norm(const std::string& module, int size) const {
  return {.scale = weights.Floats(module + ".weight", {size > 0 ? size : hidden_size}, norm_offset),
          .epsilon = static_cast<float>(config.Number("rms_norm_eps", default_epsilon))};
}

}  // namespace sluice
