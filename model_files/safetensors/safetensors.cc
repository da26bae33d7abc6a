#include "model_files/safetensors/safetensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/error.h"
#include "common/json.h"
#include "common/text_file.h"
#include "kernels/formats/floats.h"
#include "kernels/ops/sampling.h"

namespace sluice {
namespace {

constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kMaxOffset = int64_t{1} << 60;

// A function of the tensor's name and the place in it, so that ranks' parts fit together.
void MakeUp(const StoredTensor& tensor, uint64_t start, size_t count, std::byte* out) {
  constexpr uint64_t kTwice = 0x100000001;
  const uint64_t seed = std::hash<std::string>()(tensor.name);
  const auto word_at = [&](uint64_t byte) {
    if (tensor.make_word) return tensor.make_word(byte / 8);
    return (MixBits(seed + byte / 8) & tensor.random_bits * kTwice) | tensor.fixed_bits * kTwice;
  };
  size_t i = 0;
  if (start % 8 == 0 && !tensor.make_word) {
    const uint64_t first = seed + start / 8;
    const uint64_t random = tensor.random_bits * kTwice;
    const uint64_t fixed = tensor.fixed_bits * kTwice;
    for (; i + 8 <= count; i += 8) {
      const uint64_t word = (MixBits(first + i / 8) & random) | fixed;
      std::memcpy(out + i, &word, 8);
    }
  }
  for (; i < count; ++i) out[i] = static_cast<std::byte>(word_at(start + i) >> (start + i) % 8 * 8);
}

Shape ReadIntegers(const StoredTensor& tensor, const json::object& entry, const char* key) {
  const json::value* list = entry.if_contains(key);
  if (list == nullptr || !list->is_array()) tensor.Refuse(fmt::format("has no {}", key));
  Shape integers;
  for (const json::value& value : list->get_array()) {
    if (!value.is_int64() || value.get_int64() < 0 || value.get_int64() > kMaxOffset) {
      tensor.Refuse(fmt::format("has a malformed {}", key));
    }
    integers.push_back(value.get_int64());
  }
  return integers;
}

void ReadEntry(const json::value& value, uint64_t data_start, StoredTensor& tensor) {
  const json::value* dtype = value.is_object() ? value.get_object().if_contains("dtype") : nullptr;
  if (dtype == nullptr || !dtype->is_string()) tensor.Refuse("has no dtype");
  tensor.dtype = dtype->get_string();
  tensor.shape = ReadIntegers(tensor, value.get_object(), "shape");
  const Shape range = ReadIntegers(tensor, value.get_object(), "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) tensor.Refuse("has a malformed data_offsets");
  tensor.offset = data_start + range[0];
  tensor.bytes = range[1] - range[0];

  uint64_t needed = ElementBytes(tensor.dtype);
  if (needed == 0) return;
  bool overflow = false;
  for (const int64_t size : tensor.shape) overflow |= __builtin_mul_overflow(needed, size, &needed);
  if (overflow || needed != tensor.bytes) {
    tensor.Refuse(fmt::format("has {} bytes, which is not a {} of shape {}", tensor.bytes,
                              tensor.dtype, FormatShape(tensor.shape)));
  }
}

[[noreturn]] void RefuseCutOff(const std::filesystem::path& path, uint64_t size, uint64_t needed) {
  throw Error("{} is {} but its header needs {} ({} bytes more): the download is incomplete",
              path.string(), FormatBytes(size), FormatBytes(needed), needed - size);
}

File Open(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::status(path, ignored).type() == std::filesystem::file_type::not_found) {
    throw Error("{} is missing: the download is incomplete", path.string());
  }
  return File::ForReading(path);
}

}  // namespace

// A tensor of an unknown type is refused only if a model asks for it.
uint64_t ElementBytes(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  if (dtype == "U8" || dtype == "I8" || dtype == "BOOL" || dtype.starts_with("F8_")) return 1;
  return 0;
}

std::string FormatShape(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

void StoredTensor::Read(uint64_t start, size_t count, void* out) const {
  if (view) return view(start, count, out);
  if (file == nullptr) return MakeUp(*this, start, count, static_cast<std::byte*>(out));
  file->Read(offset + start, count, out);
}

void StoredTensor::Refuse(std::string_view problem) const {
  throw Error("{}: tensor {} {}", file != nullptr ? file->path().string() : "--dummy-weight",
              stored_name.empty() ? name : stored_name, problem);
}

void StoredTensor::ExpectShape(const Shape& expected) const {
  if (shape == expected) return;
  Refuse(fmt::format("has shape {}, but {} calls for {}", FormatShape(shape),
                     stored_name.empty() ? "config.json" : "the header", FormatShape(expected)));
}

FloatType FloatTypeOf(const StoredTensor& tensor) {
  if (tensor.dtype == "BF16") return FloatType::kBF16;
  if (tensor.dtype == "F16") return FloatType::kF16;
  if (tensor.dtype == "F32") return FloatType::kF32;
  tensor.Refuse(fmt::format("is {}, which Sluice does not support there", tensor.dtype));
}

std::vector<float> ReadFloats(const StoredTensor& tensor) {
  if (tensor.dtype == "F8_E8M0") {
    std::vector<uint8_t> exponents(tensor.bytes);
    tensor.Read(0, exponents.size(), exponents.data());
    if (std::ranges::count(exponents, 0xFF) > 0) tensor.Refuse("holds a NaN");
    std::vector<float> powers(exponents.size());
    std::ranges::transform(exponents, powers.begin(),
                           [](int exponent) { return std::ldexp(1.0F, exponent - 127); });
    return powers;
  }
  const FloatType type = FloatTypeOf(tensor);
  if (tensor.bytes == 0) return {};  // Copying from a null pointer is undefined, even nothing.
  std::vector<std::byte> raw(tensor.bytes);
  tensor.Read(0, raw.size(), raw.data());
  std::vector<float> values(raw.size() / SizeOf(type));
  ConvertFloats(values.data(), FloatType::kF32, raw.data(), type, values.size());
  return values;
}

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : WeightsFile(path) {
  const uint64_t size = this->size();
  std::string text(std::min<uint64_t>(size, 64), '\0');
  Read(0, text.size(), text.data());
  RefuseGitLfsPointer(path, text);
  if (size < kLengthBytes) RefuseCutOff(path, size, kLengthBytes);
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, text.data(), kLengthBytes);
  if (header_bytes == 0 || header_bytes > kMaxHeaderBytes) {
    throw Error("{} is not a safetensors file: download it again", path.string());
  }
  const uint64_t data_start = kLengthBytes + header_bytes;
  if (size < data_start) RefuseCutOff(path, size, data_start);

  text.resize(header_bytes);
  Read(kLengthBytes, text.size(), text.data());
  const json::value header = ParseJson(text, "the header of " + path.string());
  if (!header.is_object()) throw Error("the header of {} is not an object", path.string());
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.get_object()) {
    if (name == "__metadata__") continue;
    tensors.push_back({.name = name, .file = this});
    ReadEntry(entry, data_start, tensors.back());
  }
  SetTensors(std::move(tensors), data_start);
}

WeightsFile::WeightsFile(std::filesystem::path path)
    : path_(std::move(path)), file_(Open(path_)), status_(file_.Status()) {}

void WeightsFile::SetTensors(std::vector<StoredTensor> tensors, uint64_t data_start) {
  tensors_ = std::move(tensors);
  std::ranges::sort(tensors_, {}, [](const StoredTensor& tensor) {
    return std::pair(tensor.offset, tensor.bytes);
  });
  uint64_t end = data_start;
  for (const StoredTensor& tensor : tensors_) {
    if (tensor.offset < end) tensor.Refuse("overlaps the tensor before it");
    end = tensor.offset + tensor.bytes;
  }
  if (size() < end) RefuseCutOff(path_, size(), end);
}

void WeightsFile::Read(uint64_t offset, size_t count, void* out) const {
  // A write moves the file's time before its bytes, so no byte of other weights gets past this.
  if (file_.ReadAt(offset, count, out) < count || !file_.Status().HasSameContent(status_)) {
    throw Error("{} was modified while it was in use", path_.string());
  }
}

}  // namespace sluice
