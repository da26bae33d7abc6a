#include "engine/checkpoint/weight_loader.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "common/error.h"
#include "engine/parallel.h"
#include "kernels/floats.h"

namespace sluice {
namespace {

// Small enough to stay in a core's cache between the read and the upload.
constexpr size_t kPieceBytes = size_t{2} << 20;

FloatType FloatTypeOf(const StoredTensor& tensor) {
  if (tensor.dtype == "BF16") return FloatType::kBF16;
  if (tensor.dtype == "F16") return FloatType::kF16;
  if (tensor.dtype == "F32") return FloatType::kF32;
  tensor.Refuse(fmt::format("is {}, but must be BF16, F16 or F32", tensor.dtype));
}

int TotalRows(const std::vector<Projection>& projections) {
  int rows = 0;
  for (const Projection& projection : projections) rows += projection.rows;
  return rows;
}

}  // namespace

WeightLoader::WeightLoader(const Checkpoint& checkpoint, Backend& backend, Arena arena)
    : checkpoint_(checkpoint), backend_(backend), arena_(arena) {}

const StoredTensor& WeightLoader::Use(const std::string& name, const Shape& shape) {
  const StoredTensor& tensor = checkpoint_.Get(name);
  if (tensor.shape != shape) {
    tensor.Refuse(fmt::format("has shape {}, but config.json calls for {}",
                              FormatShape(tensor.shape), FormatShape(shape)));
  }
  used_.insert(&tensor);
  return tensor;
}

void WeightLoader::Place(const StoredTensor& tensor, std::byte* place, FloatType type) {
  const FloatType stored = FloatTypeOf(tensor);
  const size_t total = tensor.bytes / SizeOf(stored);
  const size_t step = kPieceBytes / SizeOf(type);
  for (size_t first = 0; first < total; first += step) {
    const size_t count = std::min(step, total - first);
    const auto fill = [=, &tensor](std::byte* out) {
      std::vector<std::byte> raw(stored == type ? 0 : count * SizeOf(stored));
      tensor.Read(first * SizeOf(stored), count * SizeOf(stored), raw.empty() ? out : raw.data());
      if (!raw.empty()) ConvertFloats(out, type, raw.data(), stored, count);
    };
    pieces_.push_back({place + first * SizeOf(type), count * SizeOf(type), fill});
  }
}

Weight WeightLoader::Matrix(const std::vector<Projection>& projections, int cols) {
  std::vector<const StoredTensor*> parts;
  parts.reserve(projections.size());
  for (const auto& [module, rows] : projections) {
    parts.push_back(&Use(module + ".weight", {rows, cols}));
  }
  if (cols % 8 != 0) parts[0]->Refuse("must have a multiple of 8 columns");
  FloatType stored = FloatTypeOf(*parts[0]);
  for (const StoredTensor* part : parts) {
    if (FloatTypeOf(*part) != stored) stored = FloatType::kF32;
  }
  const FloatType type = backend_.WeightType(stored);
  const size_t row_bytes = cols * SizeOf(type);
  std::byte* const data = arena_.Take(TotalRows(projections) * row_bytes);
  int rows = 0;
  for (const StoredTensor* part : parts) {
    Place(*part, data + rows * row_bytes, type);
    rows += static_cast<int>(part->shape[0]);
  }
  return {.data = data, .type = type, .rows = rows, .cols = cols};
}

const float* WeightLoader::Biases(const std::vector<Projection>& projections) {
  auto* const biases = arena_.Take<float>(TotalRows(projections));
  float* next = biases;
  for (const auto& [module, rows] : projections) {
    Place(Use(module + ".bias", {rows}), reinterpret_cast<std::byte*>(next), FloatType::kF32);
    next += rows;
  }
  return biases;
}

const float* WeightLoader::Vector(const std::string& tensor, int size) {
  auto* const vector = arena_.Take<float>(size);
  Place(Use(tensor, {size}), reinterpret_cast<std::byte*>(vector), FloatType::kF32);
  return vector;
}

const float* WeightLoader::Constant(std::vector<float> values) {
  const size_t bytes = values.size() * sizeof(float);
  std::byte* const place = arena_.Take(bytes);
  pieces_.push_back({place, bytes, [bytes, values = std::move(values)](std::byte* out) {
                       std::memcpy(out, values.data(), bytes);
                     }});
  return reinterpret_cast<const float*>(place);
}

std::vector<std::string> WeightLoader::UnusedTensors() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : checkpoint_.tensors()) {
    if (!used_.contains(tensor)) names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

void WeightLoader::Load(const std::function<void(uint64_t, uint64_t)>& progress) const {
  uint64_t total = 0;
  size_t largest = 0;
  for (const Piece& piece : pieces_) {
    total += piece.bytes;
    largest = std::max(largest, piece.bytes);
  }
  const size_t stride = (largest + Arena::kAlignment - 1) / Arena::kAlignment * Arena::kAlignment;
  const Buffer staging =
      backend_.is_host() ? Buffer() : backend_.AllocateStaging(LoaderThreads() * stride);
  std::mutex mutex;
  uint64_t done = 0;
  progress(0, total);
  ParallelFor(pieces_.size(), [&](size_t index, int thread) {
    const Piece& piece = pieces_[index];
    std::byte* const out = staging ? &staging[thread * stride] : piece.place;
    piece.fill(out);
    if (staging) backend_.Upload(piece.place, out, piece.bytes);

    const std::lock_guard lock(mutex);
    const uint64_t percent = done * 100 / total;
    done += piece.bytes;
    if (done * 100 / total > percent) progress(done, total);
  });
}

}  // namespace sluice
