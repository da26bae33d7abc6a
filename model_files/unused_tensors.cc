#include "model_files/unused_tensors.h"

#include <algorithm>

#include "common/error.h"

namespace sluice {
namespace {

std::string_view WithoutNesting(std::string_view name) {
  for (const std::string_view outer : {"model.", "language_model."}) {
    if (name.starts_with(outer)) return WithoutNesting(name.substr(outer.size()));
  }
  return name;
}

bool IsHarmless(const StoredTensor& tensor) {
  // The rope's frequencies follow from the config, and we round no activation by a stored scale.
  for (const char* end : {".inv_freq", ".input_scale", ".input_global_scale", ".input_zero_point",
                          ".output_scale", ".q_scale", ".k_scale", ".v_scale", ".kv_scale",
                          ".prob_scale", ".k_zero_point", ".v_zero_point", ".weight_shape"}) {
    if (tensor.name.ends_with(end)) return true;
  }
  // Drafters, and the encoders of images and sound.
  for (const char* start : {"mtp.", "visual.", "vision_tower.", "embed_vision.", "vision_model.",
                            "connector.", "mm_projector.", "audio_tower.", "embed_audio."}) {
    if (WithoutNesting(tensor.name).starts_with(start)) return true;
  }
  // Some quantisers give every projection a bias of zeros.
  return tensor.name.ends_with(".bias") &&
         std::ranges::all_of(ReadFloats(tensor), [](float value) { return value == 0; });
}

}  // namespace

void RefuseUnusedTensors(const Checkpoint& checkpoint,
                         const std::unordered_set<const StoredTensor*>& used) {
  std::vector<const StoredTensor*> unused;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (!used.contains(tensor) && !IsHarmless(*tensor)) unused.push_back(tensor);
  }
  if (unused.empty()) return;
  const StoredTensor& first = *std::ranges::min(unused, {}, &StoredTensor::name);
  if (!first.stored_name.empty())
    first.Refuse("may change the result, but this architecture has no use for it");
  first.Refuse(
      fmt::format("{}may change the result, but config.json has no use for it. See that "
                  "the config and the weights are of one model",
                  unused.size() > 1 ? fmt::format("(and {} more) ", unused.size() - 1) : ""));
}

}  // namespace sluice
