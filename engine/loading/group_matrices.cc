// The weights of a GroupedLinearOp.
#include <algorithm>

#include "engine/loading/weight_loader.h"
#include "kernels/formats/floats.h"

namespace sluice {

Weight WeightLoader::PlainKindOf(const StoredLinear& part) const {
  const FormatInfo info = InfoOf(part.shape.format);
  return {.format =
              FormatOf(backend_.WeightType(info.quantised ? FloatType::kF32 : info.plain_type))};
}

Weight WeightLoader::GroupMatrices(const std::string& module, const std::vector<Slice>& groups,
                                   int cols) {
  const StoredLinear whole = StoredLinear::Find(checkpoint_, module, groups.front().whole, cols);
  const bool packed = std::ranges::all_of(groups, [&](Slice rows) {
    return KindOf(whole.Part(rows, cols)).format == WeightFormat::kFp8Block;
  });
  const Weight kind = packed ? Weight{.format = WeightFormat::kFp8Block} : PlainKindOf(whole);
  const Weight first = Matrix({whole.Part(groups.front(), cols)}, kind);
  for (const Slice rows : std::span(groups).subspan(1)) Matrix({whole.Part(rows, cols)}, kind);
  return first;
}

Weight WeightLoader::TransposedGroupMatrices(const std::string& module,
                                             const std::vector<Slice>& groups, int cols,
                                             int passed) {
  const StoredLinear whole = StoredLinear::Find(checkpoint_, module, groups.front().whole, cols);
  NoteUse(whole);
  const Weight shape{.format = PlainKindOf(whole).format,
                     .rows = cols + passed,
                     .cols = groups.front().size + passed};
  std::byte* const records = arena_.Take(groups.size() * WeightBytes(shape));
  for (size_t group = 0; group < groups.size(); ++group) {
    const auto fill = [part = whole.Part(groups[group], cols), shape, passed](std::byte* out) {
      const std::vector<float> stored = part.ReadDecoded(0, part.shape.rows);
      std::vector<float> values(static_cast<size_t>(shape.rows) * shape.cols);
      for (size_t i = 0; i < stored.size(); ++i)
        values[i % part.shape.cols * shape.cols + i / part.shape.cols] = stored[i];
      for (int i = 0; i < passed; ++i) values[values.size() - 1 - i * (shape.cols + 1)] = 1;
      ConvertFloats(out, InfoOf(shape.format).plain_type, values.data(), FloatType::kF32,
                    values.size());
    };
    transfers_.push_back(
        {records + group * WeightBytes(shape), shape.rows * RowBytes(shape), fill});
  }
  return shape.At(records);
}

}  // namespace sluice
