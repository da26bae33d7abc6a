#include "model_files/gguf/gguf_tower.h"

#include <algorithm>
#include <array>
#include <span>

#include "common/error.h"
#include "common/gguf_names.h"
#include "common/gguf_sidecars.h"
#include "model_files/gguf/gguf_file.h"
#include "model_files/gguf/views.h"

namespace sluice {
namespace {

// Of modules. A "#" stands for a number.
struct Rename {
  std::string_view from;
  std::string_view to;
};

constexpr auto kQwenRenames = std::to_array<Rename>({
    {"v.patch_embd", "visual.patch_embed.proj"},
    {"v.position_embd", "visual.pos_embed"},
    {"v.blk.#.ln1", "visual.blocks.#.norm1"},
    {"v.blk.#.attn_qkv", "visual.blocks.#.attn.qkv"},
    {"v.blk.#.attn_out", "visual.blocks.#.attn.proj"},
    {"v.blk.#.ln2", "visual.blocks.#.norm2"},
    {"v.blk.#.ffn_up", "visual.blocks.#.mlp.linear_fc1"},
    {"v.blk.#.ffn_down", "visual.blocks.#.mlp.linear_fc2"},
    {"v.post_ln", "visual.merger.norm"},
    {"mm.0", "visual.merger.linear_fc1"},
    {"mm.2", "visual.merger.linear_fc2"},
    {"v.deepstack.#.norm", "visual.deepstack_merger_list.#.norm"},
    {"v.deepstack.#.fc1", "visual.deepstack_merger_list.#.linear_fc1"},
    {"v.deepstack.#.fc2", "visual.deepstack_merger_list.#.linear_fc2"},
});

constexpr auto kIdeficsRenames = std::to_array<Rename>({
    {"v.patch_embd", "vision_model.embeddings.patch_embedding"},
    {"v.position_embd", "vision_model.embeddings.position_embedding"},
    {"v.blk.#.ln1", "vision_model.encoder.layers.#.layer_norm1"},
    {"v.blk.#.attn_q", "vision_model.encoder.layers.#.self_attn.q_proj"},
    {"v.blk.#.attn_k", "vision_model.encoder.layers.#.self_attn.k_proj"},
    {"v.blk.#.attn_v", "vision_model.encoder.layers.#.self_attn.v_proj"},
    {"v.blk.#.attn_out", "vision_model.encoder.layers.#.self_attn.out_proj"},
    {"v.blk.#.ln2", "vision_model.encoder.layers.#.layer_norm2"},
    {"v.blk.#.ffn_up", "vision_model.encoder.layers.#.mlp.fc1"},
    {"v.blk.#.ffn_down", "vision_model.encoder.layers.#.mlp.fc2"},
    {"v.post_ln", "vision_model.post_layernorm"},
    {"mm.model.fc", "model.connector.modality_projection.proj"},
});

constexpr std::string_view kFirstFrame = "v.patch_embd.weight";
constexpr std::string_view kSecondFrame = "v.patch_embd.weight.1";

// Early converters called the MLP's first matrix "down", and its second "up".
bool HasSwappedMlps(const GgufTensors& tensors) {
  const auto up = tensors.find("v.blk.0.ffn_up.weight");
  const auto norm = tensors.find("v.blk.0.ln1.weight");
  return up != tensors.end() && norm != tensors.end() &&
         up->second->shape.back() != norm->second->shape[0];
}

// The file numbers a level of deepstack by its block, and transformers by its place.
std::string LevelOf(const std::string& block, const GgufTensors& tensors) {
  int level = 0;
  for (const auto& [name, tensor] : tensors) {
    constexpr std::string_view kStart = "v.deepstack.";
    if (!name.starts_with(kStart) || !name.ends_with(".norm.weight")) continue;
    const std::string_view other =
        name.substr(kStart.size(), name.find('.', kStart.size()) - kStart.size());
    level += std::pair(other.size(), other) < std::pair(block.size(), std::string_view(block));
  }
  return std::to_string(level);
}

// Empty if none of the `renames` is for it.
std::string RestoredName(std::string_view name, std::span<const Rename> renames,
                         const GgufTensors& tensors) {
  const size_t dot = std::min(name.rfind('.'), name.size());
  std::string module(name.substr(0, dot));
  std::string number;
  for (const std::string_view start : {"v.blk.", "v.deepstack."}) {
    if (!module.starts_with(start)) continue;
    number = module.substr(start.size(), module.find('.', start.size()) - start.size());
    module.replace(start.size(), number.size(), 1, '#');
  }
  if (module.starts_with("v.deepstack.")) number = LevelOf(number, tensors);
  if ((module == "v.blk.#.ffn_up" || module == "v.blk.#.ffn_down") && HasSwappedMlps(tensors))
    module = module.ends_with("up") ? "v.blk.#.ffn_down" : "v.blk.#.ffn_up";
  const auto rename = std::ranges::find(renames, module, &Rename::from);
  if (rename == renames.end()) return "";
  std::string restored(rename->to);
  if (const size_t at = restored.find('#'); at != std::string::npos)
    restored.replace(at, 1, number);
  return restored.append(name.substr(dot));
}

json::object ReadProcessor(const Config& keys) {
  json::object processor;
  for (const char* key : {"image_mean", "image_std"}) {
    const std::vector<double> values = keys.Bounds(fmt::format("vision.{}", key));
    if (values.size() != 3) keys.Refuse(fmt::format("vision.{}", key), "must have three numbers");
    processor[key] = json::array(values.begin(), values.end());
  }
  return processor;
}

void DescribeQwen(const Config& keys, const Config& text, json::object& config) {
  json::object& tower = config["vision_config"].as_object();
  const int side = keys.Size("vision.patch_size");
  const int64_t table_side = keys.Size("vision.image_size") / side;
  tower["num_heads"] = keys.Size("vision.attention.head_count");
  tower["depth"] = keys.Size("vision.block_count");
  tower["num_position_embeddings"] = table_side * table_side;
  tower["spatial_merge_size"] = keys.Size("vision.spatial_merge_size", 2);
  json::array& blocks = tower["deepstack_visual_indexes"].emplace_array();
  for (int block = 0; const int is_deepstack : keys.Counts("vision.is_deepstack_layers")) {
    if (is_deepstack != 0) blocks.emplace_back(block);
    ++block;
  }
  if (const int levels = text.Count("n_deepstack_layers", 0); std::ssize(blocks) != levels) {
    keys.Refuse("vision.is_deepstack_layers",
                fmt::format("has {} levels, but the model takes {}", blocks.size(), levels));
  }
  // The converter writes the text model's there. The tower's is fixed.
  keys.Has("vision.attention.layer_norm_epsilon");

  std::vector<int> sections = text.Counts("rope.dimension_sections");
  if (sections.size() == 4 && sections.back() == 0) sections.pop_back();
  config["rope_parameters"].emplace_object()["mrope_section"] =
      json::array(sections.begin(), sections.end());

  json::object& processor = config["image_processor"].as_object();
  processor["patch_size"] = side;
  processor["merge_size"] = keys.Size("vision.spatial_merge_size", 2);
  // Most files have none, and these are the published ones.
  processor["min_pixels"] = keys.Size("vision.image_min_pixels", 256 * 256);
  processor["max_pixels"] = keys.Size("vision.image_max_pixels", 4096 * 4096);
}

void DescribeIdefics(const Config& keys, const Config& /*text*/, json::object& config) {
  json::object& tower = config["vision_config"].as_object();
  const int side = keys.Size("vision.image_size");
  tower["num_attention_heads"] = keys.Size("vision.attention.head_count");
  tower["num_hidden_layers"] = keys.Size("vision.block_count");
  tower["image_size"] = side;
  tower["layer_norm_eps"] = keys.Number("vision.attention.layer_norm_epsilon");
  config["scale_factor"] = keys.Size("vision.projector.scale_factor");
  json::object& processor = config["image_processor"].as_object();
  processor["max_image_size"].emplace_object()["longest_edge"] = side;
  processor["size"].emplace_object()["longest_edge"] = keys.Size("vision.preproc_image_size", side);
}

struct Pairing {
  std::string_view architecture;  // Of the model.
  std::string_view projector;
  std::string_view model_type;
  std::string_view image_token;
  void (*describe)(const Config& keys, const Config& text, json::object& config);
};

constexpr auto kPairings = std::to_array<Pairing>({
    {"qwen35", kQwenProjector, "qwen3_5", "<|image_pad|>", DescribeQwen},
    {"qwen35moe", kQwenProjector, "qwen3_5_moe", "<|image_pad|>", DescribeQwen},
    {"qwen3vl", kQwenProjector, "qwen3_vl", "<|image_pad|>", DescribeQwen},
    {"qwen3vlmoe", kQwenProjector, "qwen3_vl_moe", "<|image_pad|>", DescribeQwen},
    {"llama", kIdeficsProjector, "idefics3", "<image>", DescribeIdefics},
});

const Pairing& FindPairing(const GgufFile& tower, const std::string& architecture) {
  const std::string projector = ProjectorOf(tower.metadata());
  if (projector.empty()) throw Error("{} is no vision tower", tower.path().string());
  for (const Pairing& pairing : kPairings) {
    if (pairing.architecture == architecture && pairing.projector == projector) return pairing;
  }
  throw Error("{} is of the kind {:.60}, which Sluice does not run with the architecture {}",
              tower.path().string(), projector, architecture);
}

void AddVocabulary(const GgufFile& model, std::string_view image_token, json::object& config) {
  const json::value* tokens = model.metadata().if_contains("tokenizer.ggml.tokens");
  const json::array none;
  const json::array& list = tokens != nullptr && tokens->is_array() ? tokens->get_array() : none;
  const json::value* found = std::ranges::find(list, json::value(image_token));
  if (found == list.end()) throw Error("{} has no token {}", model.path().string(), image_token);
  config["vocab_size"] = list.size();
  config["image_token_id"] = found - list.begin();
}

void RefuseUnreadKeys(const Config& keys) {
  if (!keys.Flag("use_gelu", false)) keys.Refuse("use_gelu", "must be true");
  for (const std::string& key : keys.Keys()) {
    if (!key.starts_with("vision.") || key == "vision.projector_type") continue;
    if (const std::optional<std::string> value = keys.Unread(key))
      keys.Refuse(key, fmt::format("is {:.60}, which Sluice cannot obey in this tower", *value));
  }
}

}  // namespace

Config DescribeGgufTower(const std::filesystem::path& tower, const std::filesystem::path& model) {
  const GgufFile own(tower);
  const GgufFile of_model(GgufParts(model).front());
  const std::string architecture = SectionOf(of_model, "general.").Text("architecture");
  const Pairing& pairing = FindPairing(own, architecture);
  const Config keys = SectionOf(own, "clip.");
  const Config text = SectionOf(of_model, architecture + ".");
  const int width = text.Size("embedding_length");
  if (keys.Size("vision.projection_dim") != width)
    keys.Refuse("vision.projection_dim", fmt::format("must be {}, as the model has it", width));

  json::object config = {{"model_type", pairing.model_type}, {"hidden_size", width}};
  config["image_processor"] = ReadProcessor(keys);
  config["vision_config"] = {{"hidden_size", keys.Size("vision.embedding_length")},
                             {"intermediate_size", keys.Size("vision.feed_forward_length")},
                             {"patch_size", keys.Size("vision.patch_size")}};
  AddVocabulary(of_model, pairing.image_token, config);
  pairing.describe(keys, text, config);
  RefuseUnreadKeys(keys);
  return Config::Of(std::move(config), tower.string() + ": ");
}

std::vector<StoredTensor> RestoreTowerTensors(std::string_view projector,
                                              const GgufTensors& tensors) {
  const bool is_qwen = projector == kQwenProjector;
  const std::span<const Rename> renames =
      is_qwen ? std::span<const Rename>(kQwenRenames) : kIdeficsRenames;
  const bool has_frames = is_qwen && tensors.contains(kSecondFrame);
  std::vector<StoredTensor> restored;
  for (const auto& [name, tensor] : tensors) {
    if (has_frames && name == kSecondFrame) continue;
    restored.push_back(has_frames && name == kFirstFrame
                           ? StackOnAxis(*tensor, *tensors.at(kSecondFrame), 2)
                           : *tensor);
    std::string& new_name = restored.back().name = RestoredName(name, renames, tensors);
    if (new_name.empty())
      new_name = fmt::format("{}.{}.weight", is_qwen ? "visual" : "vision_model", name);
  }
  return restored;
}

}  // namespace sluice
