// The list of the formats of weights, and where a matrix's planes lie in memory.
#pragma once

#include "kernels/formats/fp8.h"
#include "kernels/formats/fp8_block.h"
#include "kernels/formats/gguf/types.h"
#include "kernels/formats/int4.h"
#include "kernels/formats/mxfp4.h"
#include "kernels/formats/nvfp4.h"
#include "kernels/formats/plain.h"

// Code for one instruction set must not leave copies of these for other code to call.
#define SLUICE_SIZE SLUICE_HOST_DEVICE __attribute__((always_inline)) constexpr

namespace sluice {

// Every switch over it names each format, so the compiler finds all that a new one must add.
enum class WeightFormat : uint8_t {
  kF32,
  kF16,
  kBF16,
  kFp8,
  kFp8Block,
  kNvfp4,
  kMxfp4,
  kInt4,
#define SLUICE_ENUMERATOR(format, Weights) format,
  SLUICE_GGUF_FORMATS(SLUICE_ENUMERATOR)
#undef SLUICE_ENUMERATOR
};

#define SLUICE_ELEMENT(format, Weights) WeightFormat::format,
inline constexpr std::array kGgufFormats = {SLUICE_GGUF_FORMATS(SLUICE_ELEMENT)};
#undef SLUICE_ELEMENT

// Returns visit(the format's struct).
template <class Visit>
SLUICE_SIZE auto VisitFormat(WeightFormat format, Visit visit) {
  switch (format) {
    case WeightFormat::kF32:
      return visit(PlainWeights<FloatType::kF32>());
    case WeightFormat::kF16:
      return visit(PlainWeights<FloatType::kF16>());
    case WeightFormat::kBF16:
      return visit(PlainWeights<FloatType::kBF16>());
    case WeightFormat::kFp8:
      return visit(Fp8Weights());
    case WeightFormat::kFp8Block:
      return visit(Fp8BlockWeights());
    case WeightFormat::kNvfp4:
      return visit(Nvfp4Weights());
    case WeightFormat::kMxfp4:
      return visit(Mxfp4Weights());
    case WeightFormat::kInt4:
      return visit(Int4Weights());
#ifdef __CUDA_ARCH__  // Kernels get their sizes from the host, so none pays for their branches.
      SLUICE_GGUF_CASES break;
#else
#define SLUICE_VISIT(format, Weights) \
  case WeightFormat::format:          \
    return visit(Weights());
      SLUICE_GGUF_FORMATS(SLUICE_VISIT)
#undef SLUICE_VISIT
#endif
  }
  __builtin_unreachable();
}

#ifdef __CUDA_ARCH__
SLUICE_SIZE FormatInfo InfoOf(WeightFormat format) {
  return VisitFormat(format,
                     [](auto weights) __attribute__((always_inline)) { return weights.Info(); });
}
#else
inline constexpr auto kFormatInfos = [] {
  std::array<FormatInfo, static_cast<size_t>(kGgufFormats.back()) + 1> infos{};
  for (size_t i = 0; i < infos.size(); ++i)
    infos[i] = VisitFormat(static_cast<WeightFormat>(i), [](auto one) { return one.Info(); });
  return infos;
}();

SLUICE_SIZE FormatInfo InfoOf(WeightFormat format) {
  return kFormatInfos[static_cast<size_t>(format)];
}
#endif

SLUICE_SIZE bool IsGgufFormat(WeightFormat format) { return InfoOf(format).gguf.type != 0; }

SLUICE_SIZE bool IsQuantised(WeightFormat format) { return InfoOf(format).quantised; }

constexpr WeightFormat FormatOf(FloatType type) {
  if (type == FloatType::kF32) return WeightFormat::kF32;
  return type == FloatType::kF16 ? WeightFormat::kF16 : WeightFormat::kBF16;
}

// A matrix of `rows` outputs by `cols` inputs, as one record: its planes, one after another. Each
// is row-major, and starts at a multiple of 256 bytes.
struct Weight {
  SLUICE_HOST_DEVICE constexpr Weight At(const void* record) const {
    return {record, format, rows, cols, group, int8_input};
  }

  const void* data = nullptr;
  WeightFormat format = WeightFormat::kBF16;
  int rows = 0;
  int cols = 0;
  int group = 0;  // See FormatInfo::kOwnGroup.
  // Whether a product with it may first round each 32 inputs to 255 equal steps. A back end that
  // does so does it for any number of tokens.
  bool int8_input = false;
};

SLUICE_SIZE size_t RowBytes(const Weight& weight) {
  return static_cast<size_t>(weight.cols) * InfoOf(weight.format).element_bits / 8;
}

SLUICE_SIZE int BlockCols(const Weight& weight) {
  const int cols = InfoOf(weight.format).block_cols;
  return cols == FormatInfo::kOwnGroup ? weight.group : cols;
}

SLUICE_SIZE size_t BlocksPerRow(const Weight& weight) {
  const size_t block = BlockCols(weight);
  return (weight.cols + block - 1) / block;
}

SLUICE_SIZE size_t BlockScaleBytes(const Weight& weight) {
  const FormatInfo info = InfoOf(weight.format);
  const size_t block = info.block_rows;
  return (weight.rows + block - 1) / block * BlocksPerRow(weight) * info.block_scale_bytes;
}

SLUICE_SIZE size_t PartBytes(size_t bytes) { return (bytes + 255) / 256 * 256; }

SLUICE_SIZE size_t BlockScalesOffset(const Weight& weight) {
  return PartBytes(weight.rows * RowBytes(weight));
}

SLUICE_SIZE size_t RowScalesOffset(const Weight& weight) {
  return BlockScalesOffset(weight) + PartBytes(BlockScaleBytes(weight));
}

SLUICE_SIZE size_t HighBitsOffset(const Weight& weight) {
  return RowScalesOffset(weight) +
         (InfoOf(weight.format).row_scales ? PartBytes(weight.rows * sizeof(float)) : 0);
}

SLUICE_SIZE size_t HighRowBytes(const Weight& weight) {
  return static_cast<size_t>(weight.cols) * InfoOf(weight.format).high_bits / 64;
}

// Kernels may read this far past any plane of a GGUF format.
constexpr size_t kGgufSlackBytes = 64;

SLUICE_SIZE size_t WeightBytes(const Weight& weight) {
  const size_t slack = IsGgufFormat(weight.format) ? kGgufSlackBytes : 0;
  return HighBitsOffset(weight) + PartBytes(weight.rows * HighRowBytes(weight) + slack);
}

// The reference decoder: writes one row of a weight in host memory as `cols` floats.
void DecodeRow(const Weight& weight, int row, float* out);

}  // namespace sluice
