#include "model_files/gguf/stored_blocks.h"

#include <algorithm>

#include "model_files/safetensors/region.h"

namespace sluice {
namespace {

// The blocks that those rows of the part reach into.
Region RegionOf(const StoredLinear& linear, int first, int rows) {
  const size_t cols = InfoOf(linear.shape.format).block_cols;
  const size_t bytes = FileBlockBytes(linear.shape.format);
  const size_t first_block = linear.first_col / cols;
  const size_t end_block = (linear.first_col + linear.shape.cols + cols - 1) / cols;
  return {.first_row = static_cast<size_t>(linear.first_row + first),
          .rows = static_cast<size_t>(rows),
          .row_bytes = (linear.shape.cols + linear.more_cols) / cols * bytes,
          .first_byte = first_block * bytes,
          .bytes = (end_block - first_block) * bytes};
}

size_t PlaneRowBytes(const Weight& shape, Plane plane) {
  if (plane == Plane::kBlockScales) return BlockScaleBytes(shape) / shape.rows;
  return plane == Plane::kElements ? RowBytes(shape) : HighRowBytes(shape);
}

}  // namespace

void ReadGgufPlane(const StoredLinear& linear, Plane plane, int first, int rows, std::byte* out) {
  const Region region = RegionOf(linear, first, rows);
  const size_t row_bytes = PlaneRowBytes(linear.shape, plane);
  ForEachRow(*linear.elements, region, [&](size_t row, const std::byte* blocks) {
    RepackBlocks(linear.shape.format, plane, {blocks, region.bytes}, out + row * row_bytes);
  });
  if (linear.shape.format == WeightFormat::kMxfp4 && plane == Plane::kBlockScales &&
      std::count(out, out + rows * row_bytes, std::byte{0xFF}) > 0) {
    linear.elements->Refuse("holds a NaN");
  }
}

std::vector<float> ReadGgufDecoded(const StoredLinear& linear, int first, int rows) {
  const WeightFormat format = linear.shape.format;
  const int block_cols = InfoOf(format).block_cols;
  const size_t cols = linear.shape.cols;
  const Region region = RegionOf(linear, first, rows);
  std::vector<float> decoded(region.bytes / FileBlockBytes(format) * block_cols);
  std::vector<float> values(rows * cols);
  ForEachRow(*linear.elements, region, [&](size_t row, const std::byte* blocks) {
    DecodeBlocks(format, {blocks, region.bytes}, decoded.data());
    std::copy_n(&decoded[linear.first_col % block_cols], cols, &values[row * cols]);
  });
  return values;
}

}  // namespace sluice
