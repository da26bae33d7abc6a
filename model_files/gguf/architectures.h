// What llama.cpp's converter does to each family, so that it can be undone. The families then read
// a GGUF file as if it were the folder that it was made from.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"
#include "model_files/config.h"
#include "model_files/safetensors/safetensors.h"

namespace sluice {

using GgufTensors = std::map<std::string_view, const StoredTensor*>;

class GgufFile;

// The keys that start with `prefix`, without it.
Config SectionOf(const GgufFile& file, const std::string& prefix);

// What a header says of the model.
struct GgufSource {
  // A layer's, by a name such as "attn_q.weight". Null if it has none.
  const StoredTensor* Find(int layer, std::string_view name) const;
  bool AnyLayerHas(std::string_view name) const;
  // Of a key with a count for each layer, or one for all.
  std::vector<int> ByLayer(std::string_view key, std::optional<int> otherwise = {}) const;
  // The one that those layers have whose count is not 0.
  int Common(std::string_view key, std::optional<int> otherwise = {}) const;

  Config keys;  // The architecture's, without its name.
  const GgufTensors& tensors;
  int num_layers;  // Without the MTP blocks.
};

// transformers' names for a family's modules.
struct ModuleNames {
  std::string_view embedding = "embed_tokens";
  std::string_view final_norm = "norm";
  // Within a layer.
  std::string_view first_norm = "input_layernorm";
  std::string_view second_norm = "post_attention_layernorm";
  std::string_view attention = "self_attn";
  std::string_view recurrent = "mamba";
  std::string_view mlp = "mlp";
  std::string_view router = "mlp.gate";
  std::string_view experts = "mlp.experts";
  std::string_view shared_expert = "mlp.shared_expert";
};

struct GgufArchitecture {
  enum class Recurrence : uint8_t { kNone, kMamba1, kMamba2, kDeltaNet, kTiledDeltaNet };

  std::string_view name;
  std::string_view family;  // As config.json's `architectures` has it.
  // Adds the family's own keys to those that all have.
  void (*describe)(const GgufSource& source, json::object& config);
  ModuleNames modules;
  Recurrence recurrence = Recurrence::kNone;
  bool pairs_neighbours = false;  // In the rope, so that the rows of q and k are reordered.
};

// Null if Sluice does not have it.
const GgufArchitecture* FindGgufArchitecture(std::string_view name);
std::string ListGgufArchitectures();

// As config.json would. Throws an Error for a key that would change the result, and is not obeyed.
json::object DescribeModel(const GgufArchitecture& architecture, const GgufSource& source);

// With transformers' names, shapes and orders. An unknown one keeps its name.
std::vector<StoredTensor> RestoreTensors(const GgufArchitecture& architecture,
                                         const GgufTensors& tensors, const Config& config);

}  // namespace sluice
