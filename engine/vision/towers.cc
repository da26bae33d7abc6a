#include "engine/vision/towers.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/error.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

using Triple = std::array<double, 3>;

// transformers 5 keeps it inside the processor's file, which then wins. A GGUF file has its own.
Config FindProcessor(const TextModel& text, const fs::path& directory) {
  if (!is_directory(directory)) return text.whole.Section("image_processor");
  if (const fs::path path = directory / "processor_config.json"; fs::exists(path)) {
    if (const Config whole = Config::Read(path); whole.Has("image_processor"))
      return whole.Section("image_processor");
  }
  return Config::Read(directory / "preprocessor_config.json");
}

Config ReadProcessor(const TextModel& text, const fs::path& directory, std::string_view type) {
  Config processor = FindProcessor(text, directory);
  if (!processor.Text("image_processor_type", type).starts_with(type))
    processor.Refuse("image_processor_type", fmt::format("must be {}", type));
  if (!processor.Flag("do_resize", true)) processor.Refuse("do_resize", "must be true");
  return processor;
}

Triple ReadChannels(const Config& processor, const char* key, const Triple& otherwise) {
  const std::vector<double> values = processor.Bounds(key);
  if (values.empty()) return otherwise;
  if (values.size() != 3) processor.Refuse(key, "must have a number for each of three channels");
  return {values[0], values[1], values[2]};
}

std::vector<float> ReadPixelScales(const Config& processor, Triple mean, Triple deviation) {
  const bool normalizes = processor.Flag("do_normalize", true);
  mean = normalizes ? ReadChannels(processor, "image_mean", mean) : Triple{0, 0, 0};
  deviation = normalizes ? ReadChannels(processor, "image_std", deviation) : Triple{1, 1, 1};
  const double factor =
      processor.Flag("do_rescale", true) ? processor.Number("rescale_factor", 1.0 / 255) : 1;
  std::vector<float> scales(6);
  for (int channel = 0; channel < 3; ++channel) {
    if (deviation[channel] == 0) processor.Refuse("image_std", "must be above 0");
    scales[channel] = static_cast<float>(factor / deviation[channel]);
    scales[3 + channel] = static_cast<float>(-mean[channel] / deviation[channel]);
  }
  return scales;
}

// By Pillow's numbers.
proto::Vision::Filter ReadFilter(const Config& processor, int otherwise) {
  const int filter = processor.Count("resample", otherwise);
  if (filter < 1 || filter > 3)
    processor.Refuse("resample", "must be 1 (Lanczos), 2 (bilinear) or 3 (bicubic)");
  return std::array{proto::Vision::LANCZOS, proto::Vision::BILINEAR,
                    proto::Vision::BICUBIC}[filter - 1];
}

// What both families spell alike.
TowerOptions ReadSizes(const Config& config, const char* heads_key, int default_inner_size) {
  const std::string activation = config.Text("hidden_act", "gelu_pytorch_tanh");
  if (activation != "gelu_pytorch_tanh" && activation != "gelu")
    config.Refuse("hidden_act", "must be gelu_pytorch_tanh or gelu");
  const TowerOptions options{.width = config.Size("hidden_size", 1152),
                             .inner_size = config.Size("intermediate_size", default_inner_size),
                             .num_heads = config.Size(heads_key, 16),
                             .exact_gelu = activation == "gelu"};
  if (options.width % options.num_heads != 0 || options.width / options.num_heads % 8 != 0 ||
      options.width / options.num_heads > PatchAttentionOp::kMaxHeadDim) {
    config.Refuse(heads_key, fmt::format("must make heads of a multiple of 8 elements, up to {}",
                                         PatchAttentionOp::kMaxHeadDim));
  }
  return options;
}

MRope ReadMRope(const Config& text, const std::vector<int>& usual) {
  const Config scaling = text.Section("rope_scaling");
  const Config rope = scaling.empty() ? text.Section("rope_parameters") : scaling;
  if (!rope.Flag("mrope_interleaved", true)) rope.Refuse("mrope_interleaved", "must be true");
  const std::vector<int> sections =
      rope.Has("mrope_section") ? rope.Counts("mrope_section") : usual;
  if (sections.size() != 3 || std::ranges::max(sections) > kMaxHeadDim)
    rope.Refuse("mrope_section", "must have three counts of frequencies");
  return {.row_frequencies = sections[1], .col_frequencies = sections[2]};
}

std::vector<int> DeepstackBlocks(const TextModel& text) {
  const Config config = text.whole.Section("vision_config");
  constexpr const char* kKey = "deepstack_visual_indexes";
  return config.Has(kKey) ? config.Counts(kKey) : std::vector{8, 16, 24};
}

void ReadQwenProcessor(const TextModel& text, const fs::path& directory, TowerOptions& options) {
  const Config processor = ReadProcessor(text, directory, "Qwen2VLImageProcessor");
  const auto expect = [&](const char* key, int otherwise, int wanted) {
    if (processor.Size(key, otherwise) != wanted)
      processor.Refuse(key, fmt::format("must be {}, as the model has it", wanted));
  };
  expect("patch_size", 14, options.patch_side);
  expect("temporal_patch_size", 2, options.frames);
  expect("merge_size", 2, options.merge);
  options.pixel_scales = ReadPixelScales(processor, {0.48145466, 0.4578275, 0.40821073},
                                         {0.26862954, 0.26130258, 0.27577711});
  options.vision.set_filter(ReadFilter(processor, 3));
  const Config size = processor.Section("size");
  proto::Vision::Whole& whole = *options.vision.mutable_whole();
  whole.set_min_pixels(processor.Size("min_pixels", size.Size("shortest_edge", 3136)));
  whole.set_max_pixels(processor.Size("max_pixels", size.Size("longest_edge", 1003520)));
}

TowerOptions ReadQwen(const TextModel& text, const fs::path& directory, const std::string& root,
                      const std::vector<int>& deepstack) {
  const Config config = text.whole.Section("vision_config");
  TowerOptions options = ReadSizes(config, "num_heads", 4304);
  if (config.Size("in_channels", 3) != 3) config.Refuse("in_channels", "must be 3");
  const Config rope = config.Section("rope_parameters");
  if (const std::string type = rope.Text("rope_type", "axial");
      type != "axial" && type != "default")
    rope.Refuse("rope_type", "must be axial");
  options.rope_theta = static_cast<float>(rope.Number("rope_theta", 10000));
  if (options.rope_theta <= 1) rope.Refuse("rope_theta", "must be above 1");
  options.epsilon = 1e-6F;
  options.patch_side = config.Size("patch_size", 16);
  options.frames = config.Size("temporal_patch_size", 2);
  options.merge = config.Size("spatial_merge_size", 2);
  options.table_side = static_cast<int>(std::sqrt(config.Size("num_position_embeddings", 2304)));
  options.patch_embedding = root + "patch_embed.proj";
  options.patch_shape = {3, options.frames, options.patch_side, options.patch_side};
  options.position_table = root + "pos_embed";
  const int depth = config.Size("depth", 27);
  for (int i = 0; i < depth; ++i) {
    const auto name = [&](const char* end) { return fmt::format("{}blocks.{}.{}", root, i, end); };
    options.blocks.push_back({name("norm1"),
                              {name("attn.qkv")},
                              name("attn.proj"),
                              name("norm2"),
                              name("mlp.linear_fc1"),
                              name("mlp.linear_fc2")});
  }
  const auto add_merger = [&](int block, const std::string& module, bool norms_joined) {
    options.mergers.push_back(
        {block, module + ".norm", norms_joined, module + ".linear_fc1", module + ".linear_fc2"});
  };
  add_merger(depth - 1, root + "merger", false);
  for (size_t i = 0; i < deepstack.size(); ++i) {
    if (deepstack[i] >= depth || (i > 0 && deepstack[i] <= deepstack[i - 1]))
      config.Refuse("deepstack_visual_indexes", "must be blocks of the tower, in order");
    add_merger(deepstack[i], fmt::format("{}deepstack_merger_list.{}", root, i), true);
  }
  options.vision.set_mrope(true);
  ReadQwenProcessor(text, directory, options);
  return options;
}

TowerOptions ReadQwen35(const TextModel& text, const fs::path& directory, const std::string& root) {
  TowerOptions options = ReadQwen(text, directory, root, {});
  options.mrope = ReadMRope(text.config, {11, 11, 10});
  options.vision.set_image_token_id(text.whole.Count("image_token_id", 248056));
  return options;
}

TowerOptions ReadQwen3Vl(const TextModel& text, const fs::path& directory,
                         const std::string& root) {
  TowerOptions options = ReadQwen(text, directory, root, DeepstackBlocks(text));
  options.mrope = ReadMRope(text.config, {24, 20, 20});
  options.vision.set_image_token_id(text.whole.Count("image_token_id", 151655));
  return options;
}

// SigLIP. Its pixel shuffle joins the patches of a block in the order that PatchGrid has them.
TowerOptions ReadIdefics3(const TextModel& text, const fs::path& directory,
                          const std::string& root) {
  const Config config = text.whole.Section("vision_config");
  TowerOptions options = ReadSizes(config, "num_attention_heads", 3072);
  if (config.Size("num_channels", 3) != 3) config.Refuse("num_channels", "must be 3");
  options.epsilon = static_cast<float>(config.Number("layer_norm_eps", 1e-6));
  options.patch_side = config.Size("patch_size", 32);
  options.merge = text.whole.Size("scale_factor", 2);
  const int side = config.Size("image_size", 224);
  if (side % (int64_t{options.patch_side} * options.merge) != 0)
    config.Refuse("image_size", "must be a multiple of patch_size times scale_factor");
  options.table_side = side / options.patch_side;
  options.patch_embedding = root + "embeddings.patch_embedding";
  options.patch_shape = {3, options.patch_side, options.patch_side};
  options.position_table = root + "embeddings.position_embedding";
  const int depth = config.Size("num_hidden_layers", 12);
  for (int i = 0; i < depth; ++i) {
    const auto name = [&](const char* end) {
      return fmt::format("{}encoder.layers.{}.{}", root, i, end);
    };
    options.blocks.push_back(
        {name("layer_norm1"),
         {name("self_attn.q_proj"), name("self_attn.k_proj"), name("self_attn.v_proj")},
         name("self_attn.out_proj"),
         name("layer_norm2"),
         name("mlp.fc1"),
         name("mlp.fc2")});
  }
  options.mergers.push_back({.after_block = depth - 1,
                             .norm = root + "post_layernorm",
                             .output = "model.connector.modality_projection.proj"});

  const Config processor = ReadProcessor(text, directory, "Idefics3ImageProcessor");
  if (processor.Section("max_image_size").Size("longest_edge", 364) != side)
    processor.Refuse("max_image_size", fmt::format("must be {}, as the model has it", side));
  options.pixel_scales = ReadPixelScales(processor, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5});
  options.vision.set_filter(ReadFilter(processor, 1));
  options.vision.set_image_token_id(text.whole.Count("image_token_id", 128257));
  proto::Vision::Squares& squares = *options.vision.mutable_squares();
  squares.set_longest_edge(processor.Section("size").Size("longest_edge", 1456));
  squares.set_side(side);
  squares.set_splits(processor.Flag("do_image_splitting", true));
  return options;
}

struct TowerKind {
  std::string_view model_type;
  std::string_view module;
  TowerOptions (*read)(const TextModel&, const fs::path&, const std::string& root);
  bool made_for_images;
};

constexpr std::array kTowers = {
    TowerKind{"qwen3_5", "visual.", ReadQwen35, false},
    TowerKind{"qwen3_5_moe", "visual.", ReadQwen35, false},
    TowerKind{"qwen3_vl", "visual.", ReadQwen3Vl, true},
    TowerKind{"qwen3_vl_moe", "visual.", ReadQwen3Vl, true},
    TowerKind{"idefics3", "vision_model.", ReadIdefics3, true},
};

const TowerKind* FindKind(const TextModel& text) {
  const auto* kind =
      std::ranges::find(kTowers, text.whole.Text("model_type", ""), &TowerKind::model_type);
  return kind != kTowers.end() ? kind : nullptr;
}

// What stands before the tower's module differs with the version of transformers that saved it.
std::string FindRoot(const Checkpoint& checkpoint, std::string_view module) {
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    const size_t at = name.find(module);
    if (at != std::string_view::npos && (at == 0 || name[at - 1] == '.'))
      return std::string(name.substr(0, at + module.size()));
  }
  if (checkpoint.dummy() == nullptr) throw Error("the checkpoint has no weights for it");
  return fmt::format("model.{}", module);
}

}  // namespace

bool IsMadeForImages(const TextModel& text) {
  const TowerKind* kind = FindKind(text);
  return kind != nullptr && kind->made_for_images;
}

int DeepstackLevels(const TextModel& text) {
  return static_cast<int>(DeepstackBlocks(text).size());
}

std::shared_ptr<Tower> BuildTower(const TextModel& text, const fs::path& directory,
                                  WeightLoader& weights) {
  const TowerKind* kind = FindKind(text);
  if (kind == nullptr) {
    throw Error("Sluice does not run the vision tower of the model type \"{}\"",
                text.whole.Text("model_type", ""));
  }
  const Checkpoint& checkpoint = weights.checkpoint();
  const std::string root = FindRoot(checkpoint, kind->module);
  TowerOptions options = kind->read(text, directory, root);
  options.vision.set_token_side(options.patch_side * options.merge);
  if (options.vision.image_token_id() >= text.config.Size("vocab_size"))
    text.whole.Refuse("image_token_id", "is not in the vocabulary");
  auto tower = std::make_shared<Tower>(weights, text.config.Size("hidden_size"), options);
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    const bool is_parameter = name.ends_with(".weight") || name.ends_with(".bias");
    if (is_parameter && name.starts_with(root) && !weights.used().contains(tensor))
      tensor->Refuse("may change what the vision tower sees, but its config has no use for it");
  }
  return tower;
}

}  // namespace sluice
