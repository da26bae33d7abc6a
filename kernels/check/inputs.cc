#include "kernels/check/inputs.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "kernels/formats/floats.h"

namespace sluice {
namespace {

// Positive E4M3 codes. Small ones would not show beside large ones, so each row or block has a
// range of its own, and a scale that makes up for its size.
struct CodeRange {
  CodeRange(int first, int last) : first(first), count(last - first + 1) {
    for (int code = first; code <= last; ++code) rms += std::pow(E4M3ToFloat(code), 2.0F);
    rms = std::sqrt(rms / static_cast<float>(count));
  }

  void Fill(std::span<uint8_t> codes, int sign_mask, Random& random) const {
    for (uint8_t& code : codes) {
      const uint64_t bits = random.Bits();
      code = (first + ((bits >> 32) * count >> 32)) | (bits & sign_mask);
    }
  }

  int first;
  int count;
  float rms = 0;
};

const CodeRange& AnyRange(Random& random) {
  static const std::array<CodeRange, 8> ranges = {{{0, 0x7E},
                                                   {0x68, 0x7E},
                                                   {0x50, 0x6F},
                                                   {0x38, 0x57},
                                                   {0x20, 0x3F},
                                                   {0x08, 0x27},
                                                   {0, 0x0F},
                                                   {0, 0x07}}};
  return ranges[random.Below(ranges.size())];
}

float AnyScale(const Weight& shape, float rms, Random& random) {
  return random.Between(0.5F, 1.4F) / (rms * std::sqrt(static_cast<float>(shape.cols)));
}

void FillPlain(const Weight& shape, uint8_t* record, Random& random) {
  const std::vector<float> values = random.Bells(static_cast<size_t>(shape.rows) * shape.cols,
                                                 1 / std::sqrt(static_cast<float>(shape.cols)));
  ConvertFloats(record, InfoOf(shape.format).plain_type, values.data(), FloatType::kF32,
                values.size());
}

void FillFp8Blocks(const Weight& shape, uint8_t* record, Random& random) {
  auto* scale = reinterpret_cast<float*>(record + BlockScalesOffset(shape));
  for (int top = 0; top < shape.rows; top += kFp8BlockSize) {
    for (int left = 0; left < shape.cols; left += kFp8BlockSize) {
      const CodeRange& range = AnyRange(random);
      *scale++ = AnyScale(shape, range.rms, random);
      for (int row = top; row < std::min(top + kFp8BlockSize, shape.rows); ++row) {
        range.Fill({record + row * RowBytes(shape) + left,
                    static_cast<size_t>(std::min(kFp8BlockSize, shape.cols - left))},
                   0x80, random);
      }
    }
  }
}

constexpr float kRmsOfE2M1 = 2.93F;

// Each scale is 2 to this power, or to one more or less.
int UsualExponent(const Weight& shape) {
  return std::ilogb(1 / (kRmsOfE2M1 * std::sqrt(static_cast<float>(shape.cols))));
}

void FillMxfp4(const Weight& shape, uint8_t* record, Random& random) {
  for (uint8_t& pair : std::span(record, shape.rows * RowBytes(shape)))
    pair = static_cast<uint8_t>(random.Bits());
  const int least = 127 + UsualExponent(shape) - 1;
  for (uint8_t& scale : std::span(record + BlockScalesOffset(shape), BlockScaleBytes(shape)))
    scale = least + random.Below(3);
}

void FillInt4(const Weight& shape, uint8_t* record, Random& random) {
  for (uint8_t& pair : std::span(record, shape.rows * RowBytes(shape)))
    pair = static_cast<uint8_t>(random.Bits());
  for (Int4Group& group : std::span(reinterpret_cast<Int4Group*>(record + BlockScalesOffset(shape)),
                                    BlockScaleBytes(shape) / sizeof(Int4Group))) {
    const int zero = random.Below(17);
    const float rms = std::hypot(4.6F, static_cast<float>(zero) - 7.5F);
    group =
        PackInt4Group(AnyScale(shape, rms, random) * (random.Below(2) == 0 ? 1.0F : -1.0F), zero);
  }
}

void FillScaledRows(const Weight& shape, uint8_t* record, Random& random) {
  auto* scales = reinterpret_cast<float*>(record + RowScalesOffset(shape));
  const size_t blocks = shape.cols / kNvfp4BlockSize;
  for (int row = 0; row < shape.rows; ++row) {
    const CodeRange& range = AnyRange(random);
    const std::span elements(record + row * RowBytes(shape), RowBytes(shape));
    if (shape.format == WeightFormat::kFp8) {
      range.Fill(elements, 0x80, random);
      scales[row] = AnyScale(shape, range.rms, random);
      continue;
    }
    for (uint8_t& pair : elements) pair = static_cast<uint8_t>(random.Bits());
    const std::span block_scales(record + BlockScalesOffset(shape) + row * blocks, blocks);
    range.Fill(block_scales, 0, random);
    // A row may have too few blocks for their RMS to be near the range's.
    float squares = 0x1p-18F;
    for (const uint8_t code : block_scales) squares += E4M3ToFloat(code) * E4M3ToFloat(code);
    scales[row] =
        AnyScale(shape, kRmsOfE2M1 * std::sqrt(squares / static_cast<float>(blocks)), random);
  }
}

// Any bits are valid but in a block's FP16 numbers. Those are set twice: first to measure the rest.
void FillGguf(const Weight& shape, uint8_t* record, Random& random) {
  const FormatInfo info = InfoOf(shape.format);
  const std::span scales(record + BlockScalesOffset(shape), BlockScaleBytes(shape));
  for (const std::span plane :
       {std::span(record, shape.rows * RowBytes(shape)), scales,
        std::span(record + HighBitsOffset(shape), shape.rows * HighRowBytes(shape))}) {
    for (uint8_t& byte : plane) byte = static_cast<uint8_t>(random.Bits());
  }
  const float middle = static_cast<float>(1 << (info.element_bits + info.high_bits / 8)) /
                       (info.gguf.scale_bits > 0 ? 2.0F : -2.0F);
  const auto set_halves = [&](float size) {
    for (size_t at = 0; at < scales.size(); at += info.block_scale_bytes) {
      const float d = size * random.Between(0.5F, 1.4F) * (random.Below(2) == 0 ? 1.0F : -1.0F);
      const std::array halves = {FloatToF16(d),
                                 FloatToF16(d * middle * random.Between(0.7F, 1.3F))};
      std::memcpy(&scales[at], halves.data(), info.gguf.has_min ? 4 : 2);
    }
  };
  set_halves(1);
  const int rows = std::min(shape.rows, 8);
  std::vector<float> values(static_cast<size_t>(rows) * shape.cols);
  for (int row = 0; row < rows; ++row) DecodeRow(shape.At(record), row, &values[row * shape.cols]);
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  set_halves(static_cast<float>(std::sqrt(rows / squares)));
}

}  // namespace

const char* LabelOf(WeightFormat format) {
  return format == WeightFormat::kFp8Block ? "BlockFP8" : InfoOf(format).name;
}

Weight ShapeOn(const Backend& backend, WeightFormat stored, int rows, int cols, Random& random) {
  return {nullptr,
          IsQuantised(stored) ? stored : FormatOf(backend.WeightType(InfoOf(stored).plain_type)),
          rows, cols, stored == WeightFormat::kInt4 ? Int4Group::kLeastSize << random.Below(3) : 0};
}

std::vector<std::byte> MakeWeight(const Weight& shape, Random& random) {
  std::vector record(WeightBytes(shape), std::byte{0xFF});
  auto* bytes = reinterpret_cast<uint8_t*>(record.data());
  switch (shape.format) {
    case WeightFormat::kF32:
    case WeightFormat::kF16:
    case WeightFormat::kBF16:
      FillPlain(shape, bytes, random);
      break;
    case WeightFormat::kFp8:
    case WeightFormat::kNvfp4:
      FillScaledRows(shape, bytes, random);
      break;
    case WeightFormat::kFp8Block:
      FillFp8Blocks(shape, bytes, random);
      break;
    case WeightFormat::kMxfp4:
      FillMxfp4(shape, bytes, random);
      break;
    case WeightFormat::kInt4:
      FillInt4(shape, bytes, random);
      break;
      SLUICE_GGUF_CASES
      FillGguf(shape, bytes, random);
      break;
  }
  return record;
}

ScaleSpread::ScaleSpread(const Weight& shape, Random& random) : shape_(shape) {
  if (shape.format != WeightFormat::kMxfp4) return;
  constexpr int kLeast = -29;
  constexpr int kMost = 6;
  const int blocks = shape.cols / kMxfp4BlockSize;
  for (const int rank : random.Permutation(blocks)) {
    const int exponent = blocks == 1 ? kLeast + random.Below(kMost - kLeast + 1)
                                     : kLeast + rank * (kMost - kLeast) / (blocks - 1);
    shifts_.push_back(exponent - UsualExponent(shape));
  }
}

std::vector<std::byte> ScaleSpread::Apply(std::vector<std::byte> record) const {
  if (shifts_.empty()) return record;
  auto* scale = reinterpret_cast<uint8_t*>(&record[BlockScalesOffset(shape_)]);
  for (int row = 0; row < shape_.rows; ++row) {
    for (const int shift : shifts_) *scale++ += shift;
  }
  return record;
}

std::vector<float> ScaleSpread::Undo(std::vector<float> rows) const {
  if (shifts_.empty()) return rows;
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i] = std::ldexp(rows[i], -shifts_[i % shape_.cols / kMxfp4BlockSize]);
  return rows;
}

void RoundTo(FloatType type, std::vector<float>& values) {
  std::vector<std::byte> rounded(values.size() * SizeOf(type));
  ConvertFloats(rounded.data(), type, values.data(), FloatType::kF32, values.size());
  ConvertFloats(values.data(), FloatType::kF32, rounded.data(), type, values.size());
}

Repeats::Repeats(int tokens, int wanted, Random& random)
    : tokens_(tokens), sources_(std::max(tokens - wanted, 0)) {
  for (int& source : sources_) source = random.Below(wanted);
}

Activations Repeats::DistinctRows(const Activations& all) const {
  return {static_cast<std::byte*>(all.data) + SizeOf(all.type) * all.cols * first_distinct(),
          all.type, distinct(), all.cols};
}

void Repeats::Fill(const Activations& all) const {
  const size_t bytes = SizeOf(all.type) * all.cols;
  auto* rows = static_cast<std::byte*>(all.data);
  for (size_t row = 0; row < sources_.size(); ++row) {
    std::memcpy(rows + row * bytes, rows + (first_distinct() + sources_[row]) * bytes, bytes);
  }
}

}  // namespace sluice
