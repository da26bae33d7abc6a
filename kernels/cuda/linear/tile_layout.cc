#include "kernels/cuda/linear/tile_layout.h"

#include <algorithm>
#include <numeric>

namespace sluice::cuda {
namespace {

constexpr uint32_t kPieceBytes = 16;

std::span<const uint32_t> BookOf(WeightFormat format) {
  return VisitFormat(format, []<class Weights>(Weights) -> std::span<const uint32_t> {
    if constexpr (HasBook<Weights>) return Weights::kBook;
    return {};
  });
}

}  // namespace

TileLayout::TileLayout(const Queue& queue, const Weight& weight, size_t offset, int step_cols)
    : format(weight.format),
      rows(weight.rows),
      cols(weight.cols),
      step_cols(step_cols),
      steps((cols + step_cols - 1) / step_cols),
      block_shift(BlockCols(weight) > step_cols ? 1 : 0),
      book(queue.code_books) {
  const FormatInfo info = InfoOf(format);
  const auto add = [&](size_t start, uint32_t row_bytes, uint32_t step_bytes, uint32_t length) {
    const uint32_t skew = kPieceBytes - std::gcd(std::gcd(row_bytes, step_bytes), kPieceBytes);
    const uint32_t pieces = length > 0 ? (skew + length + kPieceBytes - 1) / kPieceBytes : 0;
    const Plane plane{static_cast<uint32_t>(offset + start), row_bytes, step_bytes, pieces,
                      static_cast<uint32_t>(bytes)};
    bytes += static_cast<int>(kRows * kPieceBytes * pieces);
    return plane;
  };
  const int element_bytes = step_cols * info.element_bits / 8;
  elements = add(0, RowBytes(weight), element_bytes, 0);
  bytes = (element_bytes + 63) / 64 * kSlotBytes;
  const int high_bytes = step_cols * info.high_bits / 64;
  high = info.row_scales
             ? add(RowScalesOffset(weight), sizeof(float), 0, sizeof(float))
             : add(HighBitsOffset(weight), HighRowBytes(weight), high_bytes, high_bytes);
  const int scale_bytes = std::max(step_cols / info.block_cols, 1) * info.block_scale_bytes;
  scales = add(BlockScalesOffset(weight), BlocksPerRow(weight) * info.block_scale_bytes,
               scale_bytes, scale_bytes);
  for (const WeightFormat earlier : kGgufFormats) {
    if (earlier == format) break;
    book += BookOf(earlier).size();
  }
}

bool TileLayout::Suits(const Weight& weight) {
  const bool has_parts =
      weight.format == WeightFormat::kNvfp4 || weight.format == WeightFormat::kBF16;
  return IsGgufFormat(weight.format) || (has_parts && weight.cols % 256 == 0);
}

std::vector<uint32_t> ListCodeBooks() {
  std::vector<uint32_t> all;
  for (const WeightFormat format : kGgufFormats)
    std::ranges::copy(BookOf(format), std::back_inserter(all));
  return all;
}

}  // namespace sluice::cuda
