#include "model_files/gguf/gguf_model.h"

#include "common/error.h"
#include "common/gguf_sidecars.h"
#include "model_files/gguf/gguf_tower.h"

namespace sluice {
namespace {

const GgufArchitecture& ReadArchitecture(const GgufFile& file) {
  const Config general = SectionOf(file, "general.");
  if (const std::string type = general.Text("type", "model"); type != "model")
    general.Refuse("type", fmt::format("is \"{:.60}\": name the model's own file", type));
  const Config rotation = SectionOf(file, "prism.hadamard.");
  if (!rotation.empty())
    rotation.Refuse(rotation.Keys()[0], "rotates the weights, which is not supported");
  const std::string name = general.Text("architecture");
  if (const GgufArchitecture* architecture = FindGgufArchitecture(name)) return *architecture;
  general.Refuse("architecture",
                 fmt::format("is {:.60}, which Sluice does not read from GGUF. It reads {}", name,
                             ListGgufArchitectures()));
}

// Throws an Error unless the tensors are of the blocks that the header counts, first and last too.
void CheckBlocks(const GgufTensors& tensors, const Config& keys, int num_layers) {
  const int blocks = keys.Size("block_count");
  const auto has = [&](int block) {
    const std::string prefix = fmt::format("blk.{}.", block);
    const auto found = tensors.lower_bound(prefix);
    return found != tensors.end() && found->first.starts_with(prefix);
  };
  if (num_layers <= 0) keys.Refuse("nextn_predict_layers", "must be below block_count");
  for (int i = 0; i < num_layers; ++i) {
    if (!has(i))
      keys.Refuse(
          "block_count",
          fmt::format("is {}, but there is no tensor of block {}: name the model's own file",
                      blocks, i));
  }
  if (has(blocks))
    keys.Refuse("block_count", fmt::format("is {}, but there are more blocks", blocks));
}

}  // namespace

GgufModel::GgufModel(const std::filesystem::path& path)
    : where_(path.string() + ": "), parts_(OpenGgufParts(path)) {
  if (ProjectorOf(parts_[0]->metadata()).empty()) architecture_ = &ReadArchitecture(*parts_[0]);
  for (const std::unique_ptr<GgufFile>& part : parts_) {
    for (const StoredTensor& tensor : part->tensors()) {
      if (!tensors_.emplace(tensor.name, &tensor).second) tensor.Refuse("is there twice");
    }
  }
  if (architecture_ == nullptr) return;
  if (!tensors_.contains("token_embd.weight"))
    throw Error("{}tensor token_embd.weight is missing: name the model's own file", where_);
  const Config keys = SectionOf(*parts_[0], fmt::format("{}.", architecture_->name));
  const int num_layers = keys.Size("block_count") - keys.Count("nextn_predict_layers", 0);
  CheckBlocks(tensors_, keys, num_layers);
  config_ = DescribeModel(*architecture_, {keys, tensors_, num_layers});
}

const json::object& GgufModel::config() const {
  if (architecture_ == nullptr)
    throw Error("{}it is a vision tower: name the model's own file", where_);
  return config_;
}

std::vector<StoredTensor> GgufModel::Tensors() const {
  if (architecture_ == nullptr)
    return RestoreTowerTensors(ProjectorOf(parts_[0]->metadata()), tensors_);
  return RestoreTensors(*architecture_, tensors_, Config::Of(config_, where_));
}

// The file also has copies of the embedding and the head, which are not read.
std::vector<StoredTensor> GgufModel::OpenMtpFile(const std::filesystem::path& path) {
  const Config settings = Config::Of(config(), where_);
  const std::string block = fmt::format("blk.{}.", settings.Size("num_hidden_layers"));
  mtp_parts_ = OpenGgufParts(path);
  GgufTensors tensors;
  for (const std::unique_ptr<GgufFile>& part : mtp_parts_) {
    for (const StoredTensor& tensor : part->tensors()) {
      if (tensor.name.starts_with(block)) tensors.emplace(tensor.name, &tensor);
    }
  }
  return RestoreTensors(*architecture_, tensors, settings);
}

}  // namespace sluice
