#include "engine/checkpoint/stored_linear.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/error.h"
#include "kernels/floats.h"

namespace sluice {
namespace {

constexpr std::string_view kSupported =
    "Sluice reads BF16, FP16, FP32, FP8, NVFP4 and gpt-oss's MXFP4";

int BlocksOf(int size) { return (size + kFp8BlockSize - 1) / kFp8BlockSize; }

bool IsScalar(const StoredTensor& tensor) { return tensor.bytes == SizeOf(FloatTypeOf(tensor)); }

void FindNvfp4Scales(const Checkpoint& checkpoint, const std::string& module,
                     StoredLinear& linear) {
  const auto [data, format, rows, cols] = linear.shape;
  if (cols % kNvfp4BlockSize != 0) linear.elements->Refuse("must have a multiple of 16 inputs");
  linear.elements->ExpectShape({rows, cols / 2});
  linear.block_scales = &checkpoint.Get(module + ".weight_scale");
  if (linear.block_scales->dtype != "F8_E4M3") {
    linear.block_scales->Refuse(
        fmt::format("is {}, so this is not NVFP4: {}", linear.block_scales->dtype, kSupported));
  }
  linear.block_scales->ExpectShape({rows, cols / kNvfp4BlockSize});
  // compressed-tensors stores the reciprocal of what ModelOpt does.
  linear.divides = linear.elements->name.ends_with("_packed");
  linear.row_scales =
      &checkpoint.Get(module + (linear.divides ? ".weight_global_scale" : ".weight_scale_2"));
  if (!IsScalar(*linear.row_scales)) linear.row_scales->Refuse("must be a single number");
}

void FindFp8Scales(const Checkpoint& checkpoint, const std::string& module, StoredLinear& linear) {
  const auto [data, format, rows, cols] = linear.shape;
  linear.elements->ExpectShape({rows, cols});
  // Qwen's scales multiply like the others, despite their name.
  const StoredTensor* scales = checkpoint.Find(module + ".weight_scale_inv");
  if (scales == nullptr) scales = &checkpoint.Get(module + ".weight_scale");
  const bool scalar = IsScalar(*scales);
  const Shape blocks = {BlocksOf(rows), BlocksOf(cols)};
  if (scales->shape == blocks) {
    linear.shape.format = WeightFormat::kFp8Block;
    linear.block_scales = scales;
  } else if (scalar || scales->shape == Shape{rows, 1} || scales->shape == Shape{rows}) {
    linear.row_scales = scales;
  } else {
    scales->Refuse(
        fmt::format("has shape {}, but must have one scale, one for each of {} rows, or {} for "
                    "blocks of 128 x 128",
                    FormatShape(scales->shape), rows, FormatShape(blocks)));
  }
}

void RefuseUnless(const Config& config, std::string_view key,
                  std::initializer_list<std::string_view> known) {
  if (!config.Has(key) || std::ranges::count(known, config.Text(key)) > 0) return;
  config.Refuse(key, fmt::format("is \"{}\", a quantisation that is not supported: {}",
                                 config.Text(key), kSupported));
}

// Where the file's row belongs.
size_t PlaceOfRow(const StoredLinear& linear, size_t row) {
  return linear.interleaved ? row % 2 * (linear.shape.rows / 2) + row / 2 : row;
}

// Reads all of the matrix's rows of `tensor`, through a buffer that stays in the cache.
void ReadRows(const StoredLinear& linear, const StoredTensor& tensor, size_t row_bytes,
              std::byte* out) {
  const size_t rows = linear.shape.rows;
  const uint64_t start = linear.index * rows * row_bytes;
  if (!linear.interleaved) return tensor.Read(start, rows * row_bytes, out);
  const size_t step = std::clamp<size_t>((size_t{512} << 10) / row_bytes, 1, rows);
  std::vector<std::byte> buffer(step * row_bytes);
  for (size_t first = 0; first < rows; first += step) {
    const size_t count = std::min(step, rows - first);
    tensor.Read(start + first * row_bytes, count * row_bytes, buffer.data());
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(out + PlaceOfRow(linear, first + i) * row_bytes, &buffer[i * row_bytes],
                  row_bytes);
    }
  }
}

template <class Element>
void ReadTransposed(const StoredLinear& linear, Element* out) {
  constexpr size_t kStep = 32;  // Columns: a cache line or two of each row.
  const size_t rows = linear.shape.rows;
  const size_t cols = linear.shape.cols;
  std::vector<Element> buffer(kStep * rows);
  for (size_t first = 0; first < cols; first += kStep) {
    const size_t count = std::min(kStep, cols - first);
    linear.elements->Read((linear.index * cols + first) * rows * sizeof(Element),
                          count * rows * sizeof(Element), buffer.data());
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

}  // namespace

StoredLinear StoredLinear::Find(const Checkpoint& checkpoint, const std::string& module, int rows,
                                int cols) {
  StoredLinear linear{.shape = {.rows = rows, .cols = cols},
                      .elements = checkpoint.Find(module + ".weight_packed")};
  if (linear.elements == nullptr) linear.elements = &checkpoint.Get(module + ".weight");
  if (linear.elements->dtype == "U8") {
    linear.shape.format = WeightFormat::kNvfp4;
    FindNvfp4Scales(checkpoint, module, linear);
  } else if (linear.elements->dtype == "F8_E4M3") {
    linear.shape.format = WeightFormat::kFp8;
    FindFp8Scales(checkpoint, module, linear);
  } else {
    linear.shape.format = FormatOf(FloatTypeOf(*linear.elements));
    linear.elements->ExpectShape({rows, cols});
  }
  if (cols % 8 != 0) linear.elements->Refuse("must have a multiple of 8 columns");
  for (const char* part : {".pre_quant_scale", ".weight_zero_point", ".weight_g_idx"}) {
    if (const StoredTensor* tensor = checkpoint.Find(module + part)) {
      tensor->Refuse(
          fmt::format("belongs to a quantisation that is not supported: {}", kSupported));
    }
  }
  return linear;
}

StoredLinear StoredLinear::First(const StoredTensor& stack, int count, int rows, int cols,
                                 bool transposed) {
  stack.ExpectShape(transposed ? Shape{count, cols, rows} : Shape{count, rows, cols});
  if (cols % 8 != 0) stack.Refuse("must have a multiple of 8 columns");
  return {.shape = {.format = FormatOf(FloatTypeOf(stack)), .rows = rows, .cols = cols},
          .elements = &stack,
          .transposed = transposed};
}

StoredLinear StoredLinear::FirstMxfp4(const StoredTensor& blocks, const StoredTensor& scales,
                                      int count, int rows, int cols) {
  if (cols % kMxfp4BlockSize != 0) blocks.Refuse("must have a multiple of 32 inputs");
  for (const StoredTensor* tensor : {&blocks, &scales}) {
    if (tensor->dtype != "U8") tensor->Refuse(fmt::format("is {}, but must be U8", tensor->dtype));
  }
  blocks.ExpectShape({count, rows, cols / kMxfp4BlockSize, kMxfp4BlockSize / 2});
  scales.ExpectShape({count, rows, cols / kMxfp4BlockSize});
  return {.shape = {.format = WeightFormat::kMxfp4, .rows = rows, .cols = cols},
          .elements = &blocks,
          .block_scales = &scales};
}

void StoredLinear::ReadElements(int first_row, int rows, std::byte* out) const {
  const size_t row_bytes = RowBytes(shape);
  if (in_order()) {
    const uint64_t rows_before = static_cast<uint64_t>(index) * shape.rows + first_row;
    return elements->Read(rows_before * row_bytes, rows * row_bytes, out);
  }
  CHECK_EQ(rows, shape.rows);
  if (!transposed) return ReadRows(*this, *elements, row_bytes, out);
  if (shape.format == WeightFormat::kF32)
    return ReadTransposed(*this, reinterpret_cast<uint32_t*>(out));
  ReadTransposed(*this, reinterpret_cast<uint16_t*>(out));
}

void StoredLinear::ReadBlockScales(std::byte* out) const {
  if (shape.format == WeightFormat::kFp8Block) {
    std::ranges::copy(ReadFloats(*block_scales), reinterpret_cast<float*>(out));
    return;
  }
  const size_t bytes = BlockScaleBytes(shape);
  ReadRows(*this, *block_scales, bytes / shape.rows, out);
  // The kernels ignore a scale's sign, and have no NaN.
  const uint8_t largest = LargestByte(out, bytes);
  if (shape.format == WeightFormat::kNvfp4 && largest >= 0x7F) {
    block_scales->Refuse("holds a negative scale or a NaN");
  }
  if (largest == 0xFF) block_scales->Refuse("holds a NaN");
}

void StoredLinear::ReadBias(float* out) const {
  const FloatType type = FloatTypeOf(*bias);
  std::vector<std::byte> raw(shape.rows * SizeOf(type));
  ReadRows(*this, *bias, SizeOf(type), raw.data());
  ConvertFloats(out, FloatType::kF32, raw.data(), type, shape.rows);
}

void StoredLinear::ReadRowScales(float* out) const {
  const std::vector<float> scales = ReadFloats(*row_scales);
  for (int row = 0; row < shape.rows; ++row) {
    const float scale = scales[scales.size() == 1 ? 0 : row];
    out[row] = divides ? 1 / scale : scale;
  }
}

std::vector<float> StoredLinear::ReadDecoded(int first_row, int rows) const {
  CHECK(shape.format != WeightFormat::kMxfp4);
  std::vector<uint8_t> raw(rows * RowBytes(shape));
  ReadElements(first_row, rows, reinterpret_cast<std::byte*>(raw.data()));
  const size_t cols = shape.cols;
  std::vector<float> values(rows * cols);
  if (!IsQuantised(shape.format)) {
    ConvertFloats(values.data(), FloatType::kF32, raw.data(), FloatTypeOf(*elements),
                  values.size());
    return values;
  }
  std::vector<float> of_row(shape.rows, 1);
  if (row_scales != nullptr) ReadRowScales(of_row.data());
  const bool nvfp4 = shape.format == WeightFormat::kNvfp4;
  std::vector<uint8_t> of_run(nvfp4 ? values.size() / kNvfp4BlockSize : 0);
  if (nvfp4) block_scales->Read(first_row * cols / kNvfp4BlockSize, of_run.size(), of_run.data());
  const std::vector<float> of_block =
      shape.format == WeightFormat::kFp8Block ? ReadFloats(*block_scales) : std::vector<float>();
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t row = first_row + i / cols;
    values[i] =
        nvfp4 ? E2M1ToFloat(raw[i / 2] >> (i % 2 * 4)) * E4M3ToFloat(of_run[i / kNvfp4BlockSize])
              : E4M3ToFloat(raw[i]);
    values[i] *=
        of_block.empty()
            ? of_row[row]
            : of_block[row / kFp8BlockSize * BlocksOf(shape.cols) + i % cols / kFp8BlockSize];
  }
  return values;
}

void RefuseUnknownQuantisation(const Config& config) {
  const Config quantisation = config.Section("quantization_config");
  RefuseUnless(quantisation, "quant_method", {"fp8", "modelopt", "compressed-tensors", "mxfp4"});
  RefuseUnless(quantisation, "fmt", {"e4m3"});
  RefuseUnless(quantisation, "quant_algo",
               {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4", "W4A16_NVFP4", "MIXED_PRECISION"});
  RefuseUnless(
      quantisation, "format",
      {"dense", "float-quantized", "naive-quantized", "nvfp4-pack-quantized", "mixed-precision"});
  const std::vector<int> block = quantisation.Counts("weight_block_size");
  if (!block.empty() && block != std::vector{kFp8BlockSize, kFp8BlockSize}) {
    quantisation.Refuse("weight_block_size", "must be [128, 128]");
  }
  if (!quantisation.Section("transform_config").empty()) {
    quantisation.Refuse("transform_config", "rotates the weights, which is not supported");
  }
}

}  // namespace sluice
