#include "model_files/quantisation/stored_linear.h"

#include <algorithm>
#include <array>

#include "common/error.h"
#include "model_files/gguf/gguf_file.h"
#include "model_files/quantisation/declared_format.h"

namespace sluice {
namespace {

constexpr std::string_view kSupported = "Sluice reads BF16, FP16, FP32, FP8, NVFP4, MXFP4 and INT4";

int BlocksOf(int size) { return (size + kFp8BlockSize - 1) / kFp8BlockSize; }

bool IsScalar(const StoredTensor& tensor) { return tensor.bytes == SizeOf(FloatTypeOf(tensor)); }

// DeepSeek's, or compressed-tensors'. Null if the module has neither.
const StoredTensor* FindMxfp4Scales(const Checkpoint& checkpoint, const std::string& module,
                                    const StoredTensor& elements) {
  if (elements.dtype != "I8" && elements.dtype != "U8") return nullptr;
  const bool is_packed = elements.name.ends_with("_packed");
  const StoredTensor* scales = checkpoint.Find(module + (is_packed ? ".weight_scale" : ".scale"));
  const bool are_exponents =
      scales != nullptr && (scales->dtype == "F8_E8M0" || (is_packed && scales->dtype == "U8"));
  return are_exponents ? scales : nullptr;
}

void FindNvfp4Scales(const Checkpoint& checkpoint, const std::string& module,
                     StoredLinear& linear) {
  const int rows = linear.shape.rows;
  const int cols = linear.shape.cols;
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
  const int rows = linear.shape.rows;
  const int cols = linear.shape.cols;
  linear.elements->ExpectShape({rows, cols});
  // Qwen's scales multiply like the others, despite their name.
  const StoredTensor* scales = checkpoint.Find(module + ".weight_scale_inv");
  if (scales == nullptr) scales = checkpoint.Find(module + ".scale");
  if (scales == nullptr) scales = &checkpoint.Get(module + ".weight_scale");
  const bool scalar = scales->dtype != "F8_E8M0" && IsScalar(*scales);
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

}  // namespace

bool StoredLinear::Exists(const Checkpoint& checkpoint, const std::string& module) {
  if (checkpoint.dummy() != nullptr) return DummyTensors::IsCertain(module);
  return std::ranges::any_of(
      std::array{".weight", ".weight_packed", ".qweight"},
      [&](const char* end) { return checkpoint.Find(module + end) != nullptr; });
}

StoredLinear StoredLinear::Find(const Checkpoint& checkpoint, const std::string& module, int rows,
                                int cols) {
  if (DummyTensors* dummy = checkpoint.dummy()) dummy->AddLinear(module, rows, cols);
  if (const std::optional<StoredInt4> int4 = StoredInt4::Find(checkpoint, module, rows, cols)) {
    if (cols % 8 != 0) int4->words->Refuse("must have a multiple of 8 inputs");
    return {.shape = {nullptr, WeightFormat::kInt4, rows, cols, int4->PackedGroup()},
            .elements = int4->words,
            .block_scales = int4->scales,
            .int4 = int4};
  }
  StoredLinear linear{.shape = {.rows = rows, .cols = cols},
                      .elements = checkpoint.Find(module + ".weight_packed")};
  if (linear.elements == nullptr) linear.elements = checkpoint.Find(module);  // A bare parameter.
  if (linear.elements == nullptr) linear.elements = &checkpoint.Get(module + ".weight");
  linear.block_scales = FindMxfp4Scales(checkpoint, module, *linear.elements);
  if (const std::optional<WeightFormat> format = GgufFormatOf(*linear.elements)) {
    linear.shape.format = *format;
    linear.in_gguf_blocks = true;
    linear.elements->ExpectShape({rows, cols});
  } else if (linear.block_scales != nullptr) {
    linear.shape.format = WeightFormat::kMxfp4;
    if (cols % kMxfp4BlockSize != 0) linear.elements->Refuse("must have a multiple of 32 inputs");
    linear.elements->ExpectShape({rows, cols / 2});
    linear.block_scales->ExpectShape({rows, cols / kMxfp4BlockSize});
  } else if (linear.elements->dtype == "U8") {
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

StoredLinear StoredLinear::Part(Slice rows, Slice cols) const {
  StoredLinear part = *this;
  part.shape.rows = rows.size;
  part.shape.cols = cols.size;
  part.first_row = rows.first;
  part.first_col = cols.first;
  part.more_rows = shape.rows - rows.size;
  part.more_cols = shape.cols - cols.size;
  return part;
}

int StoredLinear::col_block() const {
  return std::max(InfoOf(shape.format).col_multiple, BlockCols(shape));
}

bool StoredLinear::CanStayPacked() const {
  return BlockCols(shape) > 0 && first_row % row_block() == 0 && first_col % col_block() == 0 &&
         shape.cols % InfoOf(shape.format).col_multiple == 0;
}

void RefuseUnknownQuantisation(const Config& config) {
  const Config quantisation = QuantisationOf(config);
  RefuseUnless(quantisation, "quant_method",
               {"fp8", "modelopt", "compressed-tensors", "mxfp4", "awq", "gptq", "auto-round"});
  if (quantisation.Is("quant_method", "auto-round")) {
    // Its other packings store the zero points otherwise, under the same names.
    if (!quantisation.Has("packing_format")) quantisation.Refuse("packing_format", "is missing");
    RefuseUnless(quantisation, "packing_format", {"auto_round:auto_gptq", "auto_round:auto_awq"});
    RefuseUnless(quantisation, "data_type", {"int"});
  }
  RefuseUnless(quantisation, "fmt", {"e4m3"});
  RefuseUnless(quantisation, "quant_algo",
               {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4", "W4A16_NVFP4", "MIXED_PRECISION"});
  RefuseUnless(
      quantisation, "format",
      {"dense", "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
       "mxfp4-pack-quantized", "pack-quantized", "mixed-precision", "gptq", "gptq_v2", "gemm"});
  RefuseUnless(quantisation, "checkpoint_format", {"gptq", "gptq_v2", "gemm"});
  if (quantisation.Text("quant_method", "") == "awq") {
    RefuseUnless(quantisation, "version", {"gemm", "GEMM"});
  }
  if (const int bits = quantisation.Size("bits", 4); bits != 4)
    quantisation.Refuse("bits", fmt::format("is {}, which is not supported: {}", bits, kSupported));
  const std::vector<int> block = quantisation.Counts("weight_block_size");
  if (!block.empty() && block != std::vector{kFp8BlockSize, kFp8BlockSize}) {
    quantisation.Refuse("weight_block_size", "must be [128, 128]");
  }
  if (!quantisation.Section("transform_config").empty()) {
    quantisation.Refuse("transform_config", "rotates the weights, which is not supported");
  }
}

Int4Conventions ReadInt4Conventions(const Config& config) {
  const Config quantisation = QuantisationOf(config);
  return {.gptq_zeros_are_exact =
              quantisation.Text("checkpoint_format", quantisation.Text("format", "")) == "gptq_v2",
          .gptq_reorders =
              quantisation.Flag("desc_act", false) && !quantisation.Flag("static_groups", false)};
}

}  // namespace sluice
