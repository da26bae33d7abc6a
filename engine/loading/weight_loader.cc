#include "engine/loading/weight_loader.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "common/error.h"
#include "engine/loading/narrowing.h"
#include "kernels/formats/floats.h"
#include "model_files/gguf/stored_blocks.h"

namespace sluice {
namespace {

// A router, for one, gains nothing and would choose otherwise.
constexpr size_t kLeastBytesToNarrow = size_t{4} << 20;

// Whether a part of `kind` can go below `above` in one matrix.
bool CanFuse(const Weight& above, const Weight& kind) {
  return above.format == kind.format && above.rows % InfoOf(kind.format).block_rows == 0;
}

size_t CountOf(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

Weight ShapeOf(const Stack& stack, const Weight& kind) {
  Weight weight{.format = kind.format, .cols = stack.front().shape.cols, .group = kind.group};
  for (const StoredLinear& part : stack) weight.rows += part.shape.rows;
  return weight;
}

bool IsNarrowed(const StoredLinear& part, const Weight& weight) {
  return weight.format == kNarrowKind.format && part.shape.format != weight.format;
}

void PlaceElements(const StoredLinear& part, const Weight& weight, std::byte* place,
                   std::vector<Transfer>& transfers) {
  if (IsNarrowed(part, weight)) return PlaceNarrowElements(part, place, transfers);
  const size_t row_bytes = RowBytes(weight);
  const int step = part.in_order()
                       ? std::max(static_cast<int>(Transfer::kUsualBytes / row_bytes), 1)
                       : part.shape.rows;
  for (int first = 0; first < part.shape.rows; first += step) {
    const int rows = std::min(step, part.shape.rows - first);
    const auto fill = [part, first, rows, format = weight.format](std::byte* out) {
      if (format == part.shape.format) return part.ReadElements(first, rows, out);
      const std::vector<float> values = part.ReadDecoded(first, rows);
      ConvertFloats(out, InfoOf(format).plain_type, values.data(), FloatType::kF32, values.size());
    };
    transfers.push_back({place + first * row_bytes, rows * row_bytes, fill});
  }
}

// A plane beside the elements, in the same steps of rows.
void PlaceGgufPlane(const StoredLinear& part, Plane plane, size_t row_bytes, std::byte* place,
                    std::vector<Transfer>& transfers) {
  const int step = std::max(static_cast<int>(Transfer::kUsualBytes / RowBytes(part.shape)), 1);
  for (int first = 0; first < part.shape.rows; first += step) {
    const int rows = std::min(step, part.shape.rows - first);
    transfers.push_back({place + first * row_bytes, rows * row_bytes,
                         [=](std::byte* out) { ReadGgufPlane(part, plane, first, rows, out); }});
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

Stack WeightLoader::Find(const std::vector<Projection>& projections, Slice cols) const {
  Stack stack;
  for (auto next = projections.begin(); next != projections.end();) {
    auto [module, rows] = *next++;
    // Neighbours become one part, which need not start at a block's edge where they meet.
    for (; next != projections.end() && next->module == module && next->rows.first == rows.end();
         ++next) {
      rows.size += next->rows.size;
    }
    stack.push_back(
        StoredLinear::Find(checkpoint_, module, rows.whole, cols.whole).Part(rows, cols));
  }
  return stack;
}

void WeightLoader::NoteUse(const StoredLinear& part) {
  used_.insert({part.elements, part.block_scales, part.row_scales, part.bias});
  if (part.int4) used_.insert({part.int4->zeros, part.int4->column_groups});
}

void WeightLoader::Skip(const StoredExpert& expert) {
  for (const StoredLinear& part : expert.gate_up) NoteUse(part);
  NoteUse(expert.down.front());
}

void WeightLoader::Skip(std::string_view prefix) {
  for (const auto& [name, tensor] : checkpoint_.tensors()) {
    if (name.starts_with(prefix)) used_.insert(tensor);
  }
}

const int32_t* WeightLoader::FixedExperts(const std::string& tensor, int tokens,
                                          const RouteOp& route) {
  if (DummyTensors* dummy = checkpoint_.dummy())
    dummy->AddFixedExperts(tensor, tokens, route.top_k, route.num_experts);
  const StoredTensor& table = checkpoint_.Get(tensor);
  table.ExpectShape({tokens, route.top_k});
  if (table.dtype != "I64" && table.dtype != "I32")
    table.Refuse(fmt::format("is {}, but must be I64 or I32", table.dtype));
  used_.insert(&table);
  const size_t bytes = sizeof(int32_t) * tokens * route.top_k;
  transfers_.push_back(
      {arena_.Take(bytes), bytes, [&table, count = route.num_experts](std::byte* out) {
         std::ranges::copy(ReadFixedExperts(table, count), reinterpret_cast<int32_t*>(out));
       }});
  return reinterpret_cast<const int32_t*>(transfers_.back().place);
}

Weight WeightLoader::KindOf(const StoredLinear& part) const {
  const FormatInfo info = InfoOf(part.shape.format);
  if (info.quantised && part.CanStayPacked())
    return {.format = part.shape.format, .group = part.shape.group};
  return {.format = FormatOf(backend_.WeightType(info.plain_type))};
}

Weight WeightLoader::Widest(const Weight& a, const Weight& b) const {
  if (a.format == b.format) return {.format = a.format, .group = std::min(a.group, b.group)};
  const bool quantised = IsQuantised(a.format) || IsQuantised(b.format);
  return {.format = FormatOf(backend_.WeightType(quantised ? FloatType::kBF16 : FloatType::kF32))};
}

// Q8_0 alone loses less than the inputs' rounding would add: docs/accuracy.md has the figures.
void WeightLoader::AllowInt8Inputs() {
  if (backend_.is_host()) most_bits_for_int8_ = checkpoint_.IsMostlyCoarse() ? 8 : 4;
}

Weight WeightLoader::WithRounding(Weight weight) const {
  weight.int8_input = InfoOf(weight.format).element_bits <= most_bits_for_int8_;
  return weight;
}

void WeightLoader::PlaceMatrix(const Stack& stack, const Weight& weight, std::byte* record,
                               std::vector<Transfer>& transfers) {
  std::byte* next = record;
  for (const StoredLinear& part : stack) {
    NoteUse(part);
    PlaceElements(part, weight, next, transfers);
    const size_t bytes = part.shape.rows * RowBytes(weight);
    if (IsQuantised(part.shape.format) && !IsQuantised(weight.format)) unpacked_bytes_ += bytes;
    next += bytes;
  }
  if (BlockScaleBytes(weight) > 0) {
    next = record + BlockScalesOffset(weight);
    for (const StoredLinear& part : stack) {
      const size_t bytes = BlockScaleBytes(ShapeOf({part}, weight));
      if (IsNarrowed(part, weight)) {
        PlaceNarrowScales(part, next, transfers);
      } else if (part.in_gguf_blocks) {
        PlaceGgufPlane(part, Plane::kBlockScales, bytes / part.shape.rows, next, transfers);
      } else {
        transfers.push_back({next, bytes, [part, group = weight.group](std::byte* out) {
                               part.ReadBlockScales(group, out);
                             }});
      }
      next += bytes;
    }
  }
  if (InfoOf(weight.format).row_scales) {
    next = record + RowScalesOffset(weight);
    for (const StoredLinear& part : stack) {
      transfers.push_back({next, part.shape.rows * sizeof(float), [part](std::byte* out) {
                             part.ReadRowScales(reinterpret_cast<float*>(out));
                           }});
      next += transfers.back().bytes;
    }
  }
  if (HighRowBytes(weight) == 0) return;
  next = record + HighBitsOffset(weight);
  for (const StoredLinear& part : stack) {
    PlaceGgufPlane(part, Plane::kHighBits, HighRowBytes(weight), next, transfers);
    next += part.shape.rows * HighRowBytes(weight);
  }
}

Weight WeightLoader::Matrix(const Stack& stack, const Weight& kind) {
  Weight weight = WithRounding(ShapeOf(stack, kind));
  std::byte* const record = arena_.Take(WeightBytes(weight));
  PlaceMatrix(stack, weight, record, transfers_);
  weight.data = record;
  return weight;
}

std::vector<Weight> WeightLoader::Matrices(const Stack& stack) {
  std::vector<Weight> matrices;
  for (auto next = stack.begin(); next != stack.end();) {
    Weight kind = KindOf(*next);
    Stack fused = {*next++};
    for (; next != stack.end() && CanFuse(ShapeOf(fused, kind), KindOf(*next)); ++next) {
      kind = Widest(kind, KindOf(*next));
      fused.push_back(*next);
    }
    const Weight shape = ShapeOf(fused, kind);
    const bool narrows = narrows_ && CanNarrow(shape) && WeightBytes(shape) >= kLeastBytesToNarrow;
    matrices.push_back(Matrix(fused, narrows ? kNarrowKind : kind));
  }
  return matrices;
}

Weight WeightLoader::PlainMatrix(const Projection& projection, int cols, bool sparse) {
  const Stack stack = Find({projection}, cols);
  const WeightFormat stored = KindOf(stack.front()).format;
  const Weight format = {
      .format = IsQuantised(stored) && !IsGgufFormat(stored) ? WeightFormat::kBF16 : stored};
  if (!sparse || !host_arena_) return Matrix(stack, format);
  Weight weight = ShapeOf(stack, format);
  std::byte* const record = host_arena_->Take(WeightBytes(weight));
  PlaceMatrix(stack, weight, record, host_transfers_);
  weight.data = record;
  return weight;
}

bool WeightLoader::CanNarrow(const Weight& shape) {
  return InfoOf(shape.format).element_bits > 4 && shape.cols % kNarrowKind.group == 0;
}

Weight WeightLoader::NarrowMatrix(const Projection& projection, int cols) {
  return Matrix(Find({projection}, cols), kNarrowKind);
}

ExpertsOp WeightLoader::ExpertLayout(std::span<const StoredExpert> experts) const {
  const auto common = [&](const auto& part_of) {
    Weight kind = KindOf(part_of(experts.front()));
    for (const StoredExpert& expert : experts) kind = Widest(kind, KindOf(part_of(expert)));
    const bool narrows = narrows_ && std::ranges::all_of(experts, [&](const StoredExpert& expert) {
                           return CanNarrow(part_of(expert).shape);
                         });
    return WithRounding(ShapeOf({part_of(experts.front())}, narrows ? kNarrowKind : kind));
  };
  using Part = const StoredLinear&;
  const StoredExpert& first = experts.front();
  ExpertsOp layout{
      .gate_up = common([](const StoredExpert& one) -> Part { return one.gate_up.front(); }),
      .down = common([](const StoredExpert& one) -> Part { return one.down.front(); }),
      .biased = first.down.front().bias != nullptr};
  if (first.gate_up.size() == 1) return layout;
  const Weight up = common([](const StoredExpert& one) -> Part { return one.gate_up.back(); });
  if (CanFuse(layout.gate_up, up)) {
    layout.gate_up = WithRounding(ShapeOf(first.gate_up, Widest(layout.gate_up, up)));
  } else {
    layout.up = up;
  }
  return layout;
}

std::vector<Transfer> WeightLoader::ExpertTransfers(const StoredExpert& expert,
                                                    const ExpertsOp& layout, std::byte* record) {
  std::vector<Transfer> transfers;
  if (layout.is_split()) {
    PlaceMatrix({expert.gate_up.front()}, layout.gate_up, record, transfers);
    PlaceMatrix({expert.gate_up.back()}, layout.up, record + layout.up_offset(), transfers);
  } else {
    PlaceMatrix(expert.gate_up, layout.gate_up, record, transfers);
  }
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

float* WeightLoader::PlaceFloats(const std::string& name, Slice rows, const Shape& other_axes,
                                 float* place) {
  Shape shape = other_axes;
  shape.insert(shape.begin(), rows.whole);
  if (DummyTensors* dummy = checkpoint_.dummy()) dummy->AddPlain(name, shape);
  const StoredTensor& tensor = checkpoint_.Get(name);
  tensor.ExpectShape(shape);
  FloatTypeOf(tensor);
  used_.insert(&tensor);
  const size_t first = rows.first * CountOf(other_axes);
  const size_t count = rows.size * CountOf(other_axes);
  const auto fill = [&tensor, first, count](std::byte* out) {
    std::copy_n(&ReadFloats(tensor)[first], count, reinterpret_cast<float*>(out));
  };
  transfers_.push_back({reinterpret_cast<std::byte*>(place), count * sizeof(float), fill});
  return place + count;
}

const float* WeightLoader::Biases(const std::vector<Projection>& projections) {
  size_t total = 0;
  for (const Projection& projection : projections) total += projection.rows.size;
  auto* const biases = arena_.Take<float>(total);
  float* next = biases;
  for (const auto& [module, rows] : projections)
    next = PlaceFloats(module + ".bias", rows, {}, next);
  return biases;
}

const float* WeightLoader::Floats(const std::string& tensor, const std::vector<Slice>& parts,
                                  const Shape& other_axes) {
  size_t total = 0;
  for (const Slice& part : parts) total += part.size;
  auto* const floats = arena_.Take<float>(total * CountOf(other_axes));
  float* next = floats;
  for (const Slice& part : parts) next = PlaceFloats(tensor, part, other_axes, next);
  return floats;
}

const float* WeightLoader::StackedFloats(const std::vector<Projection>& modules,
                                         const Shape& other_axes) {
  size_t total = 0;
  for (const Projection& module : modules) total += module.rows.size;
  auto* const floats = arena_.Take<float>(total * CountOf(other_axes));
  float* next = floats;
  for (const auto& [module, rows] : modules)
    next = PlaceFloats(module + ".weight", rows, other_axes, next);
  return floats;
}

const float* WeightLoader::Scales(const std::string& tensor, int size, float factor, float offset) {
  const float* scales = Floats(tensor, {size});
  auto& fill = transfers_.back().fill;
  fill = [read = fill, size, factor, offset](std::byte* out) {
    read(out);
    for (float& value : std::span(reinterpret_cast<float*>(out), size))
      value = value * factor + offset;
  };
  return scales;
}

const float* WeightLoader::Quotients(std::vector<float> dividends, const std::string& tensor) {
  const float* quotients = Floats(tensor, {static_cast<int>(dividends.size())});
  auto& fill = transfers_.back().fill;
  fill = [read = fill, dividends = std::move(dividends),
          &stored = checkpoint_.Get(tensor)](std::byte* out) {
    read(out);
    auto* value = reinterpret_cast<float*>(out);
    for (const float dividend : dividends) {
      if (!(*value > 0)) stored.Refuse("must hold numbers above 0");
      *value = dividend / *value;
      ++value;
    }
  };
  return quotients;
}

const std::byte* WeightLoader::Constant(std::span<const std::byte> bytes) {
  std::byte* const place = arena_.Take(bytes.size());
  transfers_.push_back(
      {place, bytes.size(), [copy = std::vector(bytes.begin(), bytes.end())](std::byte* out) {
         std::ranges::copy(copy, out);
       }});
  return place;
}

}  // namespace sluice
