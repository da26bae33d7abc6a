#include "model_files/gguf/gguf_file.h"

#include <array>
#include <numeric>

#include "common/error.h"
#include "common/gguf_names.h"
#include "kernels/formats/gguf/planes.h"

namespace sluice {
namespace {

struct TypeName {
  uint32_t type;
  std::string_view name;
};

constexpr auto kOtherTypes =
    std::to_array<TypeName>({{0, "F32"}, {1, "F16"}, {30, "BF16"}, {39, "MXFP4"}});
constexpr auto kRefusedTypes = std::to_array<TypeName>({{9, "Q8_1"},
                                                        {15, "Q8_K"},
                                                        {19, "IQ1_S"},
                                                        {24, "I8"},
                                                        {25, "I16"},
                                                        {26, "I32"},
                                                        {27, "I64"},
                                                        {28, "F64"},
                                                        {29, "IQ1_M"},
                                                        {34, "TQ1_0"},
                                                        {35, "TQ2_0"},
                                                        {40, "NVFP4"},
                                                        {41, "Q1_0"},
                                                        {42, "Q2_0"},
                                                        {43, "F8_E4M3"}});

std::string_view NameOfType(const StoredTensor& tensor, uint32_t type) {
  std::string known;
  for (const TypeName& other : kOtherTypes) {
    if (other.type == type) return other.name;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", other.name);
  }
  for (const WeightFormat format : kGgufFormats) {
    if (std::cmp_equal(InfoOf(format).gguf.type, type)) return InfoOf(format).name;
    known += fmt::format(", {}", InfoOf(format).name);
  }
  const auto* refused = std::ranges::find(kRefusedTypes, type, &TypeName::type);
  tensor.Refuse(fmt::format(
      "is {}, which is not supported: choose another quantisation. Sluice reads {}",
      refused != kRefusedTypes.end() ? std::string(refused->name) : fmt::format("of type {}", type),
      known));
}

uint64_t BytesOf(const StoredTensor& tensor) {
  const uint64_t elements =
      std::accumulate(tensor.shape.begin(), tensor.shape.end(), uint64_t{1}, std::multiplies());
  const std::optional<WeightFormat> format = GgufFormatOf(tensor);
  if (!format) return elements * ElementBytes(tensor.dtype);
  const int block = InfoOf(*format).block_cols;
  if (tensor.shape.back() % block != 0) {
    tensor.Refuse(fmt::format("is {} of shape {}, whose rows are not whole blocks of {}",
                              tensor.dtype, FormatShape(tensor.shape), block));
  }
  return elements / block * FileBlockBytes(*format);
}

void ExpectSplitKey(const GgufFile& part, std::string_view key, size_t expected) {
  const json::value* value = part.metadata().if_contains(key);
  if (value != nullptr && *value == expected) return;
  throw Error("{}: {} is not {}, so these are not the parts of one file: download them again",
              part.path().string(), key, expected);
}

}  // namespace

GgufFile::GgufFile(const std::filesystem::path& path) : WeightsFile(path) {
  GgufHeader header = GgufHeader::Read(path);
  metadata_ = std::move(header.metadata);
  std::vector<StoredTensor> tensors;
  for (GgufHeader::Tensor& listed : header.tensors) {
    StoredTensor tensor{.name = listed.name,
                        .shape = std::move(listed.shape),
                        .file = this,
                        .offset = listed.offset,
                        .stored_name = listed.name};
    if (tensor.shape.empty()) tensor.shape = {1};
    tensor.dtype = NameOfType(tensor, listed.type);
    tensor.bytes = BytesOf(tensor);
    tensors.push_back(std::move(tensor));
  }
  SetTensors(std::move(tensors), 0);
}

std::vector<std::unique_ptr<GgufFile>> OpenGgufParts(const std::filesystem::path& path) {
  std::vector<std::unique_ptr<GgufFile>> parts;
  size_t num_tensors = 0;
  for (const std::string& name : GgufParts(path)) {
    parts.push_back(std::make_unique<GgufFile>(name));
    num_tensors += parts.back()->tensors().size();
  }
  if (parts.size() == 1) {
    const json::value* count = parts[0]->metadata().if_contains("split.count");
    if (count == nullptr || *count == 0 || *count == 1) return parts;
    throw Error(
        "{} is one part of a split file: the parts must keep their names, which end as in "
        "-00001-of-00003.gguf",
        path.string());
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    ExpectSplitKey(*parts[i], "split.no", i);
    ExpectSplitKey(*parts[i], "split.count", parts.size());
    ExpectSplitKey(*parts[i], "split.tensors.count", num_tensors);
  }
  return parts;
}

std::optional<WeightFormat> GgufFormatOf(const StoredTensor& tensor) {
  if (tensor.stored_name.empty()) return std::nullopt;
  if (tensor.dtype == "MXFP4") return WeightFormat::kMxfp4;
  for (const WeightFormat format : kGgufFormats) {
    if (tensor.dtype == InfoOf(format).name) return format;
  }
  return std::nullopt;
}

}  // namespace sluice
