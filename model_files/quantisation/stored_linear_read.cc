// Reading a StoredLinear, or a part of one, into the layout that Weight describes.
#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/formats/floats.h"
#include "model_files/gguf/stored_blocks.h"
#include "model_files/quantisation/stored_linear.h"
#include "model_files/safetensors/region.h"

namespace sluice {
namespace {

// Where the file's row belongs.
size_t PlaceOfRow(const StoredLinear& linear, size_t row) {
  return linear.interleaved ? row % 2 * (linear.shape.rows / 2) + row / 2 : row;
}

size_t WholeRows(const StoredLinear& linear) { return linear.shape.rows + linear.more_rows; }
size_t WholeCols(const StoredLinear& linear) { return linear.shape.cols + linear.more_cols; }

Slice RowsOf(const StoredLinear& linear, int first, int rows) {
  return {static_cast<int>(WholeRows(linear)), linear.first_row + first, rows};
}
Slice ColsOf(const StoredLinear& linear) {
  return {static_cast<int>(WholeCols(linear)), linear.first_col, linear.shape.cols};
}

// Reads `rows` of the part's rows from `tensor`, which has `bytes` for every `cols` of a row.
void ReadRows(const StoredLinear& linear, const StoredTensor& tensor, int first, int rows,
              size_t bytes, size_t cols, std::byte* out) {
  const Region region{.first_row = linear.index * WholeRows(linear) + linear.first_row + first,
                      .rows = static_cast<size_t>(rows),
                      .row_bytes = WholeCols(linear) * bytes / cols,
                      .first_byte = linear.first_col * bytes / cols,
                      .bytes = linear.shape.cols * bytes / cols};
  if (!linear.interleaved) return ReadRegion(tensor, region, out);
  ForEachRow(tensor, region, [&](size_t row, const std::byte* data) {
    std::memcpy(out + PlaceOfRow(linear, row) * region.bytes, data, region.bytes);
  });
}

template <class Element>
void ReadTransposed(const StoredLinear& linear, Element* out) {
  constexpr size_t kStep = 32;  // Columns: a cache line or two of each row.
  const size_t rows = linear.shape.rows;
  const size_t cols = linear.shape.cols;
  std::vector<Element> buffer(kStep * rows);
  for (size_t first = 0; first < cols; first += kStep) {
    const size_t count = std::min(kStep, cols - first);
    ReadRegion(*linear.elements,
               {.first_row = linear.index * WholeCols(linear) + linear.first_col + first,
                .rows = count,
                .row_bytes = WholeRows(linear) * sizeof(Element),
                .first_byte = linear.first_row * sizeof(Element),
                .bytes = rows * sizeof(Element)},
               buffer.data());
    for (size_t row = 0; row < rows; ++row) {
      Element* const to = out + PlaceOfRow(linear, row) * cols + first;
      for (size_t i = 0; i < count; ++i) to[i] = buffer[i * rows + row];
    }
  }
}

uint8_t LargestByte(const std::byte* bytes, size_t size) {
  std::array<uint8_t, 16> largest{};  // Sixteen lanes let the compiler vectorise.
  for (size_t i = 0; i + largest.size() <= size; i += largest.size()) {
    for (size_t j = 0; j < largest.size(); ++j)
      largest[j] = std::max(largest[j], static_cast<uint8_t>(bytes[i + j]));
  }
  for (size_t i = size - size % largest.size(); i < size; ++i)
    largest[0] = std::max(largest[0], static_cast<uint8_t>(bytes[i]));
  return std::ranges::max(largest);
}

size_t BlocksOf(size_t size) { return (size + kFp8BlockSize - 1) / kFp8BlockSize; }

// Some rows of an FP8 or FP4 part that has every column.
std::vector<float> Decode(const StoredLinear& linear, int first, int rows) {
  const size_t cols = linear.shape.cols;
  std::vector<uint8_t> raw(rows * RowBytes(linear.shape));
  linear.ReadElements(first, rows, reinterpret_cast<std::byte*>(raw.data()));
  std::vector<float> values(rows * cols);
  std::vector<float> of_row(linear.shape.rows, 1);
  if (linear.row_scales != nullptr) linear.ReadRowScales(of_row.data());
  const bool nvfp4 = linear.shape.format == WeightFormat::kNvfp4;
  const bool fp4 = nvfp4 || linear.shape.format == WeightFormat::kMxfp4;
  const size_t run = BlockCols(linear.shape);
  std::vector<uint8_t> of_run(fp4 ? values.size() / run : 0);
  if (fp4) {
    ReadRows(linear, *linear.block_scales, first, rows, 1, run,
             reinterpret_cast<std::byte*>(of_run.data()));
  }
  const std::vector<float> of_block = linear.shape.format == WeightFormat::kFp8Block
                                          ? ReadFloats(*linear.block_scales)
                                          : std::vector<float>();
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t row = first + i / cols;
    values[i] = fp4 ? E2M1ToFloat(raw[i / 2] >> (i % 2 * 4)) : E4M3ToFloat(raw[i]);
    if (fp4)
      values[i] *= nvfp4 ? E4M3ToFloat(of_run[i / run]) : std::ldexp(1.0F, of_run[i / run] - 127);
    values[i] *= of_block.empty()
                     ? of_row[row]
                     : of_block[(linear.first_row + row) / kFp8BlockSize * BlocksOf(cols) +
                                i % cols / kFp8BlockSize];
  }
  return values;
}

}  // namespace

void StoredLinear::ReadElements(int first, int rows, std::byte* out) const {
  if (in_gguf_blocks) return ReadGgufPlane(*this, Plane::kElements, first, rows, out);
  if (int4)
    return int4->ReadNibbles(RowsOf(*this, first, rows), ColsOf(*this),
                             reinterpret_cast<uint32_t*>(out));
  if (!in_order()) CHECK_EQ(rows, shape.rows);
  if (!transposed) return ReadRows(*this, *elements, first, rows, RowBytes(shape), shape.cols, out);
  if (shape.format == WeightFormat::kF32)
    return ReadTransposed(*this, reinterpret_cast<uint32_t*>(out));
  ReadTransposed(*this, reinterpret_cast<uint16_t*>(out));
}

void StoredLinear::ReadBlockScales(int group, std::byte* out) const {
  if (int4)
    return int4->ReadGroups(RowsOf(*this, 0, shape.rows), ColsOf(*this), group,
                            reinterpret_cast<Int4Group*>(out));
  if (shape.format == WeightFormat::kFp8Block) {
    const std::vector<float> all = ReadFloats(*block_scales);
    auto* next = reinterpret_cast<float*>(out);
    for (size_t row = BlocksOf(first_row); row < BlocksOf(first_row + shape.rows); ++row) {
      next = std::copy_n(&all[row * BlocksOf(WholeCols(*this)) + BlocksOf(first_col)],
                         BlocksOf(shape.cols), next);
    }
    return;
  }
  const size_t bytes = BlockScaleBytes(shape);
  ReadRows(*this, *block_scales, 0, shape.rows, bytes / shape.rows, shape.cols, out);
  // The kernels ignore a scale's sign, and have no NaN.
  const uint8_t largest = LargestByte(out, bytes);
  if (shape.format == WeightFormat::kNvfp4 && largest >= 0x7F) {
    block_scales->Refuse("holds a negative scale or a NaN");
  }
  if (largest == 0xFF) block_scales->Refuse("holds a NaN");
}

void StoredLinear::ReadBias(float* out) const {
  std::fill_n(out, shape.rows, 0);
  if (first_col > 0) return;
  const FloatType type = FloatTypeOf(*bias);
  const size_t size = SizeOf(type);
  std::vector<std::byte> raw(shape.rows * size);
  bias->Read((index * WholeRows(*this) + first_row) * size, raw.size(), raw.data());
  std::vector<float> values(shape.rows);
  ConvertFloats(values.data(), FloatType::kF32, raw.data(), type, shape.rows);
  for (int row = 0; row < shape.rows; ++row) out[PlaceOfRow(*this, row)] = values[row];
}

void StoredLinear::ReadRowScales(float* out) const {
  const std::vector<float> scales = ReadFloats(*row_scales);
  for (int row = 0; row < shape.rows; ++row) {
    const float scale = scales[scales.size() == 1 ? 0 : first_row + row];
    out[row] = divides ? 1 / scale : scale;
  }
}

std::vector<float> StoredLinear::ReadDecoded(int first, int rows) const {
  if (in_gguf_blocks) return ReadGgufDecoded(*this, first, rows);
  if (int4) return int4->ReadDecoded(RowsOf(*this, first, rows), ColsOf(*this));
  const size_t cols = shape.cols;
  std::vector<float> values(rows * cols);
  if (!IsQuantised(shape.format)) {
    std::vector<std::byte> raw(rows * RowBytes(shape));
    ReadElements(first, rows, raw.data());
    ConvertFloats(values.data(), FloatType::kF32, raw.data(), FloatTypeOf(*elements),
                  values.size());
    return values;
  }
  StoredLinear wide = *this;
  wide.shape.cols += std::exchange(wide.more_cols, 0);
  wide.first_col = 0;
  const std::vector<float> decoded = Decode(wide, first, rows);
  for (size_t row = 0; row < static_cast<size_t>(rows); ++row)
    std::copy_n(&decoded[row * wide.shape.cols + first_col], cols, &values[row * cols]);
  return values;
}

}  // namespace sluice
