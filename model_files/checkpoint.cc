#include "model_files/checkpoint.h"

#include <set>

#include "common/error.h"
#include "common/gguf_names.h"
#include "common/json.h"
#include "common/parallel.h"
#include "model_files/gguf/gguf_model.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> ShardsOf(const fs::path& index) {
  const json::object listing = ReadJsonFile(index);
  const json::value* weight_map = listing.if_contains("weight_map");
  if (weight_map == nullptr || !weight_map->is_object()) {
    throw Error("{} has no weight_map", index.string());
  }
  std::set<std::string_view> names;
  for (const auto& [tensor, file] : weight_map->get_object()) {
    if (!file.is_string()) {
      throw Error("{} names no file for {}", index.string(), std::string_view(tensor));
    }
    names.insert(file.get_string());
  }
  std::vector<fs::path> shards;
  shards.reserve(names.size());
  for (const std::string_view name : names) shards.push_back(index.parent_path() / name);
  return shards;
}

[[noreturn]] void RefuseFolder(const fs::path& directory) {
  std::string_view hint = "the download is incomplete";
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    const fs::path& path = entry.path();
    if (path.extension() == ".safetensors" && path.filename().string().starts_with("model-")) {
      throw Error("{} is missing: the download is incomplete",
                  (directory / "model.safetensors.index.json").string());
    }
    if (path.extension() == ".gguf")
      hint = "to serve a GGUF file, name the file and not its folder";
    if (path.filename().string().starts_with("pytorch_model"))
      hint = "Sluice reads safetensors and GGUF, not PyTorch files";
  }
  throw Error("{} is missing: {}", (directory / "model.safetensors").string(), hint);
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& directory, Int4Conventions int4)
    : int4_(int4), listing_(directory / "model.safetensors") {
  if (IsGguf(directory)) {
    listing_ = directory;
    gguf_ = std::make_shared<GgufModel>(directory);
    gguf_tensors_ = gguf_->Tensors();
    Add(gguf_tensors_);
    return;
  }
  std::vector<fs::path> paths = {listing_};
  if (!fs::exists(listing_)) {
    listing_ += ".index.json";
    if (!fs::exists(listing_)) RefuseFolder(directory);
    paths = ShardsOf(listing_);
  }
  files_.resize(paths.size());
  ParallelFor(paths.size(),
              [&](size_t i, int) { files_[i] = std::make_unique<SafetensorsFile>(paths[i]); });
  for (const std::unique_ptr<SafetensorsFile>& file : files_) Add(file->tensors());
}

void Checkpoint::AddMtpFile(const fs::path& file) {
  mtp_tensors_ = gguf_->OpenMtpFile(file);
  Add(mtp_tensors_);
}

void Checkpoint::Add(const std::vector<StoredTensor>& tensors) {
  for (const StoredTensor& tensor : tensors) {
    const auto [first, added] = tensors_.emplace(tensor.name, &tensor);
    if (!added) tensor.Refuse("is also in " + first->second->file->path().string());
  }
}

bool Checkpoint::IsMostlyCoarse() const {
  int64_t lead = 0;
  for (const StoredTensor& tensor : gguf_tensors_) {
    const std::optional<WeightFormat> format = GgufFormatOf(tensor);
    const int64_t weights = tensor.shape.size() == 2 ? tensor.shape[0] * tensor.shape[1] : 0;
    lead += format && InfoOf(*format).element_bits < 8 ? weights : -weights;
  }
  return lead > 0;
}

const StoredTensor* Checkpoint::Find(std::string_view name) const {
  if (dummy_) return dummy_->Find(name);
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : found->second;
}

const StoredTensor& Checkpoint::Get(std::string_view name) const {
  const StoredTensor* tensor = Find(name);
  if (tensor == nullptr) {
    throw Error("{}: tensor {} is missing, but {} calls for it", listing_.string(), name,
                gguf_ ? "the header" : "config.json");
  }
  return *tensor;
}

uint64_t Checkpoint::Fingerprint() const {
  constexpr size_t kTensorsToRead = 64;
  constexpr uint64_t kBytesToRead = 256;
  const std::hash<std::string_view> hash;
  uint64_t sum = 0;
  for (const auto& [name, tensor] : tensors_) {
    const bool is_read = hash(name) % (tensors_.size() / kTensorsToRead + 1) == 0;
    std::string start(is_read ? std::min(tensor->bytes, kBytesToRead) : 0, '\0');
    if (is_read) tensor->Read(0, start.size(), start.data());
    sum += hash(fmt::format("{} {} {} {}", name, tensor->dtype, tensor->bytes, start));
  }
  return sum;
}

}  // namespace sluice
