#include "model_files/dummy/dummy_tensors.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "kernels/formats/floats.h"
#include "kernels/ops/sampling.h"
#include "model_files/quantisation/declared_format.h"

namespace sluice {
namespace {

constexpr uint32_t kAllBits = 0xFFFFFFFF;
constexpr float kRmsOfE2M1 = 2.93F;
constexpr float kRmsOfInt4 = 4.64F;

float UsualSize(int64_t cols) { return 1 / std::sqrt(static_cast<float>(cols)); }
uint32_t Mxfp4Scales(int cols) {
  return (127U + std::ilogb(UsualSize(cols) / kRmsOfE2M1)) * 0x01010101;
}

// Nearly normal, with deviation 1.
float Bell(uint64_t seed) {
  const uint64_t bits = MixBits(seed);
  const uint64_t sum =
      (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
  return (static_cast<float>(sum) / 0xFFFF - 2) * std::numbers::sqrt3_v<float>;
}

}  // namespace

const StoredTensor* DummyTensors::Find(std::string_view name) const {
  const auto found = tensors_.find(std::string(name));
  return found == tensors_.end() ? nullptr : &found->second;
}

bool DummyTensors::IsCertain(const std::string& module) {
  return module.ends_with(".embed_tokens") || module.ends_with(".embeddings");
}

void DummyTensors::Add(const std::string& name, const char* dtype, const Shape& shape,
                       uint32_t random_bits, uint32_t fixed_bits) {
  uint64_t bytes = ElementBytes(dtype);
  for (const int64_t size : shape) bytes *= size;
  tensors_.try_emplace(
      name, StoredTensor{name, dtype, shape, nullptr, 0, bytes, random_bits, fixed_bits});
}

void DummyTensors::AddScales(const std::string& name, const Shape& shape, float value) {
  Add(name, "F32", shape, 0, std::bit_cast<uint32_t>(value));
}

void DummyTensors::AddPlain(const std::string& name, const Shape& shape) {
  if (shape.size() == 1 && name.ends_with(".weight")) return AddScales(name, shape, 0.5F);
  // A router's would outweigh its scores, and so choose alike for every token.
  if (name.ends_with("gate.bias") || name.ends_with("correction_bias"))
    return AddScales(name, shape, 0);
  // Pairs of BF16, with any sign and mantissa.
  const uint32_t exponent = std::bit_cast<uint32_t>(UsualSize(shape.back())) >> 16 & 0x7F80;
  Add(name, "BF16", shape, 0x807F807F, exponent * 0x10001);
}

// Its rows have log-normal lengths, so that some experts are chosen far more often than others.
void DummyTensors::AddRouter(const std::string& name, int experts, int cols) {
  constexpr float kSkew = 0.6F;
  Add(name, "BF16", {experts, cols}, 0, 0);
  tensors_.at(name).make_word = [cols, seed = std::hash<std::string>()(name)](uint64_t number) {
    const float length = std::exp(kSkew * Bell(seed - 1 - 4 * number / cols));
    uint64_t word = 0;
    for (uint64_t i = 0; i < 4; ++i)
      word = word << 16 | FloatToBf16(Bell(seed + 4 * number + i) * length * UsualSize(cols));
    return word;
  };
}

void DummyTensors::AddFixedExperts(const std::string& name, int tokens, int top_k,
                                   int num_experts) {
  Add(name, "I64", {tokens, top_k}, 0, 0);
  tensors_.at(name).make_word = [=, seed = std::hash<std::string>()(name)](uint64_t number) {
    return (MixBits(seed + number / top_k) % num_experts + number % top_k * (num_experts / top_k)) %
           num_experts;
  };
}

// A layer's experts are alike, and so many that matching each against the config would be slow.
Weight DummyTensors::FormatFor(const std::string& module) {
  std::string first = module;
  constexpr std::string_view kExperts = ".experts.";
  if (const size_t at = first.find(kExperts); at != std::string::npos) {
    const size_t number = at + kExperts.size();
    first.replace(number, first.find('.', number) - number, "0");
  }
  const auto [entry, added] = formats_.try_emplace(first);
  if (added) entry->second = DeclaredFormat(config_, first);
  return entry->second;
}

void DummyTensors::AddLinear(const std::string& module, int rows, int cols) {
  Weight kind = FormatFor(module);
  if (cols % InfoOf(kind.format).col_multiple != 0) kind = {};
  const std::string weight = module + ".weight";
  const float size = UsualSize(cols);
  if (kind.format == WeightFormat::kInt4) {
    Add(weight + "_packed", "I32", {rows, cols / 8}, kAllBits, 0);
    AddScales(weight + "_scale", {rows, (cols + kind.group - 1) / kind.group}, size / kRmsOfInt4);
  } else if (kind.format == WeightFormat::kNvfp4) {
    Add(weight, "U8", {rows, cols / 2}, kAllBits, 0);
    Add(weight + "_scale", "F8_E4M3", {rows, cols / kNvfp4BlockSize}, 0x03030303, 0x38383838);
    AddScales(weight + "_scale_2", {}, size / kRmsOfE2M1);
  } else if (kind.format == WeightFormat::kMxfp4) {
    Add(weight + "_packed", "U8", {rows, cols / 2}, kAllBits, 0);
    Add(weight + "_scale", "U8", {rows, cols / kMxfp4BlockSize}, 0, Mxfp4Scales(cols));
  } else if (IsQuantised(kind.format)) {
    Add(weight, "F8_E4M3", {rows, cols}, 0x8F8F8F8F, 0x30303030);  // From 0.5 to 2.
    const Shape blocks = {(rows + kFp8BlockSize - 1) / kFp8BlockSize,
                          (cols + kFp8BlockSize - 1) / kFp8BlockSize};
    AddScales(weight + "_scale", kind.format == WeightFormat::kFp8Block ? blocks : Shape{}, size);
  } else if (module.ends_with(".gate") || module.ends_with(".router")) {
    AddRouter(weight, rows, cols);
  } else {
    AddPlain(weight, {rows, cols});
  }
}

void DummyTensors::AddBiasedStack(const std::string& name, int count, int rows, int cols) {
  AddPlain(name + "_bias", {count, rows});
  if (!config_.Section("quantization_config").Is("quant_method", "mxfp4"))
    return AddPlain(name, {count, cols, rows});
  const int blocks = cols / kMxfp4BlockSize;
  Add(name + "_blocks", "U8", {count, rows, blocks, kMxfp4BlockSize / 2}, kAllBits, 0);
  Add(name + "_scales", "U8", {count, rows, blocks}, 0, Mxfp4Scales(cols));
}

}  // namespace sluice
