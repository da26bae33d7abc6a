#include "engine/checkpoint/weight_loader.h"

#include <algorithm>
#include <iterator>

#include "kernels/floats.h"

namespace sluice {
namespace {

bool CanStayPacked(const Stack* stack) {
  const Weight& shape = stack->front().shape;
  if (shape.format == WeightFormat::kMxfp4) return true;
  const auto ends_a_block = [](const StoredLinear& part) {
    return part.shape.rows % kFp8BlockSize == 0;
  };
  return shape.cols % kQuantisedColumnMultiple == 0 &&
         (shape.format != WeightFormat::kFp8Block ||
          std::all_of(stack->begin(), stack->end() - 1, ends_a_block));
}

Weight ShapeOf(const Stack& stack, WeightFormat format) {
  Weight weight{.format = format, .cols = stack.front().shape.cols};
  for (const StoredLinear& part : stack) weight.rows += part.shape.rows;
  return weight;
}

void PlaceElements(const StoredLinear& part, const Weight& weight, std::byte* place,
                   std::vector<Transfer>& transfers) {
  const size_t row_bytes = RowBytes(weight);
  const int step = part.in_order()
                       ? std::max(static_cast<int>(Transfer::kUsualBytes / row_bytes), 1)
                       : part.shape.rows;
  for (int first = 0; first < part.shape.rows; first += step) {
    const int rows = std::min(step, part.shape.rows - first);
    const auto fill = [part, first, rows, format = weight.format](std::byte* out) {
      if (format == part.shape.format) return part.ReadElements(first, rows, out);
      const std::vector<float> values = part.ReadDecoded(first, rows);
      ConvertFloats(out, static_cast<FloatType>(format), values.data(), FloatType::kF32,
                    values.size());
    };
    transfers.push_back({place + first * row_bytes, rows * row_bytes, fill});
  }
}

void PlaceBiases(const Stack& stack, std::byte* place, std::vector<Transfer>& transfers) {
  for (const StoredLinear& part : stack) {
    transfers.push_back({place, part.shape.rows * sizeof(float),
                         [part](std::byte* out) { part.ReadBias(reinterpret_cast<float*>(out)); }});
    place += transfers.back().bytes;
  }
}

}  // namespace

WeightLoader::WeightLoader(const Checkpoint& checkpoint, const Backend& backend, Arena arena,
                           std::optional<Arena> host_arena)
    : checkpoint_(checkpoint), backend_(backend), arena_(arena), host_arena_(host_arena) {}

Stack WeightLoader::Find(const std::vector<Projection>& projections, int cols) const {
  Stack stack;
  stack.reserve(projections.size());
  for (const auto& [module, rows] : projections)
    stack.push_back(StoredLinear::Find(checkpoint_, module, rows, cols));
  return stack;
}

WeightFormat WeightLoader::CommonFormat(const std::vector<const Stack*>& stacks) const {
  const WeightFormat first = stacks.front()->front().shape.format;
  bool alike = true;
  bool quantised = false;
  for (const Stack* stack : stacks) {
    for (const StoredLinear& part : *stack) {
      alike &= part.shape.format == first;
      quantised |= IsQuantised(part.shape.format);
    }
  }
  if (alike && quantised && std::ranges::all_of(stacks, CanStayPacked)) return first;
  if (quantised) return FormatOf(backend_.WeightType(FloatType::kBF16));
  return FormatOf(backend_.WeightType(alike ? static_cast<FloatType>(first) : FloatType::kF32));
}

void WeightLoader::PlaceMatrix(const Stack& stack, const Weight& weight, std::byte* record,
                               std::vector<Transfer>& transfers) {
  std::byte* next = record;
  for (const StoredLinear& part : stack) {
    used_.insert({part.elements, part.block_scales, part.row_scales, part.bias});
    PlaceElements(part, weight, next, transfers);
    const size_t bytes = part.shape.rows * RowBytes(weight);
    if (IsQuantised(part.shape.format) && !IsQuantised(weight.format)) unpacked_bytes_ += bytes;
    next += bytes;
  }
  if (BlockScaleBytes(weight) > 0) {
    next = record + BlockScalesOffset(weight);
    for (const StoredLinear& part : stack) {
      transfers.push_back({next, BlockScaleBytes(part.shape),
                           [part](std::byte* out) { part.ReadBlockScales(out); }});
      next += transfers.back().bytes;
    }
  }
  if (HasRowScales(weight.format)) {
    next = record + RowScalesOffset(weight);
    for (const StoredLinear& part : stack) {
      transfers.push_back({next, part.shape.rows * sizeof(float), [part](std::byte* out) {
                             part.ReadRowScales(reinterpret_cast<float*>(out));
                           }});
      next += transfers.back().bytes;
    }
  }
}

Weight WeightLoader::Matrix(const Stack& stack, WeightFormat format) {
  Weight weight = ShapeOf(stack, format);
  std::byte* const record = arena_.Take(WeightBytes(weight));
  PlaceMatrix(stack, weight, record, transfers_);
  weight.data = record;
  return weight;
}

Weight WeightLoader::Matrix(const std::vector<Projection>& projections, int cols) {
  const Stack stack = Find(projections, cols);
  return Matrix(stack, CommonFormat({&stack}));
}

Weight WeightLoader::PlainMatrix(const Projection& projection, int cols, bool sparse) {
  const Stack stack = Find({projection}, cols);
  const WeightFormat stored = CommonFormat({&stack});
  const WeightFormat format = IsQuantised(stored) ? WeightFormat::kBF16 : stored;
  if (!sparse || !host_arena_) return Matrix(stack, format);
  Weight weight = ShapeOf(stack, format);
  std::byte* const record = host_arena_->Take(WeightBytes(weight));
  PlaceMatrix(stack, weight, record, host_transfers_);
  weight.data = record;
  return weight;
}

ExpertsOp WeightLoader::ExpertLayout(std::span<const StoredExpert> experts) const {
  std::vector<const Stack*> stacks;
  for (const StoredExpert& expert : experts)
    stacks.insert(stacks.end(), {&expert.gate_up, &expert.down});
  const WeightFormat format = CommonFormat(stacks);
  const StoredExpert& first = experts.front();
  return {.gate_up = ShapeOf(first.gate_up, format),
          .down = ShapeOf(first.down, format),
          .biased = first.down.front().bias != nullptr};
}

std::vector<Transfer> WeightLoader::ExpertTransfers(const StoredExpert& expert,
                                                    const ExpertsOp& layout, std::byte* record) {
  std::vector<Transfer> transfers;
  PlaceMatrix(expert.gate_up, layout.gate_up, record, transfers);
  PlaceMatrix(expert.down, layout.down, record + layout.down_offset(), transfers);
  if (layout.biased) {
    PlaceBiases(expert.gate_up, record + layout.gate_up_bias_offset(), transfers);
    PlaceBiases(expert.down, record + layout.down_bias_offset(), transfers);
  }
  return transfers;
}

const std::byte* WeightLoader::Expert(const StoredExpert& expert, const ExpertsOp& layout) {
  std::byte* const record = arena_.Take(layout.record_bytes());
  std::ranges::move(ExpertTransfers(expert, layout, record), std::back_inserter(transfers_));
  return record;
}

void WeightLoader::PlaceFloats(const std::string& name, const Shape& shape, float offset,
                               float* place) {
  const StoredTensor& tensor = checkpoint_.Get(name);
  tensor.ExpectShape(shape);
  used_.insert(&tensor);
  const auto fill = [&tensor, offset](std::byte* out) {
    std::ranges::transform(ReadFloats(tensor), reinterpret_cast<float*>(out),
                           [&](float value) { return value + offset; });
  };
  transfers_.push_back({reinterpret_cast<std::byte*>(place),
                        tensor.bytes / SizeOf(FloatTypeOf(tensor)) * sizeof(float), fill});
}

const float* WeightLoader::Biases(const std::vector<Projection>& projections) {
  size_t total = 0;
  for (const Projection& projection : projections) total += projection.rows;
  auto* const biases = arena_.Take<float>(total);
  float* next = biases;
  for (const auto& [module, rows] : projections) {
    PlaceFloats(module + ".bias", {rows}, 0, next);
    next += rows;
  }
  return biases;
}

const float* WeightLoader::Floats(const std::string& tensor, const Shape& shape, float offset) {
  size_t size = 1;
  for (const int64_t extent : shape) size *= extent;
  auto* const floats = arena_.Take<float>(size);
  PlaceFloats(tensor, shape, offset, floats);
  return floats;
}

const std::byte* WeightLoader::Constant(std::span<const std::byte> bytes) {
  std::byte* const place = arena_.Take(bytes.size());
  transfers_.push_back(
      {place, bytes.size(), [copy = std::vector(bytes.begin(), bytes.end())](std::byte* out) {
         std::ranges::copy(copy, out);
       }});
  return place;
}

std::vector<std::string> WeightLoader::UnusedTensors(bool (*leave_out)(std::string_view)) const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : checkpoint_.tensors()) {
    if (!used_.contains(tensor) && !leave_out(name)) names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace sluice
