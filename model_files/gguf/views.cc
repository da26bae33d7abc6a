#include "model_files/gguf/views.h"

#include <algorithm>
#include <cstring>

#include "common/error.h"

namespace sluice {
namespace {

// The source is periods of `parts` parts each, and the result has order.size() of each period's.
struct Reordering {
  struct Run {
    uint64_t start;
    size_t bytes;
  };

  std::vector<Run> RunsOf(uint64_t start, size_t count) const {
    std::vector<Run> runs;
    for (const uint64_t end = start + count; start < end;) {
      const uint64_t part = start / part_bytes;
      const uint64_t from =
          (part / order.size() * parts + order[part % order.size()]) * part_bytes +
          start % part_bytes;
      const size_t bytes = std::min(end, (part + 1) * part_bytes) - start;
      if (runs.empty() || runs.back().start + runs.back().bytes != from) runs.push_back({from, 0});
      runs.back().bytes += bytes;
      start += bytes;
    }
    return runs;
  }

  // Runs that lie close together are read in one call.
  void operator()(uint64_t start, size_t count, void* out) const {
    constexpr size_t kSpareBytes = 256 << 10;
    const std::vector<Run> runs = RunsOf(start, count);
    uint64_t first = source.bytes;
    uint64_t end = 0;
    for (const Run& run : runs) {
      first = std::min(first, run.start);
      end = std::max(end, run.start + run.bytes);
    }
    const bool are_close = runs.size() > 1 && end - first <= 2 * count + kSpareBytes;
    std::vector<std::byte> all(are_close ? end - first : 0);
    if (are_close) source.Read(first, all.size(), all.data());
    auto* next = static_cast<std::byte*>(out);
    for (const Run& run : runs) {
      if (are_close) {
        std::memcpy(next, &all[run.start - first], run.bytes);
      } else {
        source.Read(run.start, run.bytes, next);
      }
      next += run.bytes;
    }
  }

  StoredTensor source;
  uint64_t part_bytes;
  uint64_t parts;
  std::vector<int64_t> order;
};

[[noreturn]] void RefuseShape(const StoredTensor& tensor) {
  tensor.Refuse(fmt::format("has shape {}, which does not suit the sizes in the header",
                            FormatShape(tensor.shape)));
}

// Of one place of the first axis.
uint64_t BytesOfRow(const StoredTensor& tensor) {
  if (tensor.bytes % tensor.shape[0] != 0) RefuseShape(tensor);
  return tensor.bytes / tensor.shape[0];
}

}  // namespace

StoredTensor RowsOf(const StoredTensor& tensor, int64_t first, int64_t count) {
  if (count <= 0 || first + count > tensor.shape[0]) RefuseShape(tensor);
  StoredTensor rows = tensor;
  rows.shape[0] = count;
  rows.offset += first * BytesOfRow(tensor);
  rows.bytes = count * BytesOfRow(tensor);
  return rows;
}

StoredTensor EntryOf(const StoredTensor& stack, int64_t index) {
  if (stack.shape.size() < 2) RefuseShape(stack);
  StoredTensor entry = RowsOf(stack, index, 1);
  entry.shape.erase(entry.shape.begin());
  return entry;
}

StoredTensor ReorderRows(const StoredTensor& tensor, int64_t parts, std::vector<int64_t> order) {
  if (tensor.shape[0] % parts != 0) RefuseShape(tensor);
  const int64_t part_rows = tensor.shape[0] / parts;
  StoredTensor result = tensor;
  result.shape[0] = part_rows * std::ssize(order);
  result.bytes = result.shape[0] * BytesOfRow(tensor);
  result.view = Reordering{tensor, part_rows * BytesOfRow(tensor), static_cast<uint64_t>(parts),
                           std::move(order)};
  return result;
}

StoredTensor ReorderColumns(const StoredTensor& matrix, std::vector<int64_t> order) {
  const size_t parts = order.size();
  if (matrix.shape.size() != 2 || BytesOfRow(matrix) % parts != 0) RefuseShape(matrix);
  StoredTensor result = matrix;
  result.view = Reordering{matrix, BytesOfRow(matrix) / parts, parts, std::move(order)};
  return result;
}

StoredTensor StackOnAxis(const StoredTensor& first, const StoredTensor& second, size_t axis) {
  if (first.shape.size() <= axis) RefuseShape(first);
  second.ExpectShape(first.shape);
  if (FloatTypeOf(second) != FloatTypeOf(first))
    second.Refuse(fmt::format("must be {}, as {} is", first.dtype, first.name));
  uint64_t run = first.bytes;
  for (size_t i = 0; i < axis; ++i) run /= first.shape[i];
  StoredTensor result = first;
  result.shape.insert(result.shape.begin() + static_cast<ptrdiff_t>(axis), 2);
  result.bytes *= 2;
  result.view = [first, second, run](uint64_t start, size_t count, void* out) {
    for (size_t done = 0; done < count;) {
      const uint64_t at = start + done;
      const size_t bytes = std::min<uint64_t>(count - done, run - at % run);
      (at / run % 2 == 0 ? first : second)
          .Read(at / run / 2 * run + at % run, bytes, static_cast<std::byte*>(out) + done);
      done += bytes;
    }
  };
  return result;
}

StoredTensor Transform(const StoredTensor& tensor, float (*function)(float)) {
  StoredTensor result = tensor;
  result.dtype = "F32";
  result.bytes = tensor.bytes / SizeOf(FloatTypeOf(tensor)) * sizeof(float);
  result.view = [tensor, function](uint64_t start, size_t count, void* out) {
    std::vector<float> values = ReadFloats(tensor);
    std::ranges::transform(values, values.begin(), function);
    std::memcpy(out, reinterpret_cast<const std::byte*>(values.data()) + start, count);
  };
  return result;
}

}  // namespace sluice
