#include "kernels/formats/weight.h"

#include <cstring>

#include "kernels/formats/gguf/planes.h"

namespace sluice {

void DecodeRow(const Weight& weight, int row, float* out) {
  if (IsGgufFormat(weight.format)) return DecodeGgufRow(weight, row, out);
  const auto* record = static_cast<const uint8_t*>(weight.data);
  VisitFormat(weight.format, [&]<class Format>(Format) {
    if constexpr (Format::Info().gguf.type == 0) {
      constexpr FormatInfo kInfo = Format::Info();
      const uint8_t* elements = record + row * RowBytes(weight);
      const uint8_t* scales =
          record + BlockScalesOffset(weight) +
          row / kInfo.block_rows * BlocksPerRow(weight) * kInfo.block_scale_bytes;
      const size_t block_cols = BlockCols(weight);
      StoredElement element{};
      if (kInfo.row_scales)
        element.row_scale = reinterpret_cast<const float*>(record + RowScalesOffset(weight))[row];
      for (size_t col = 0; col < static_cast<size_t>(weight.cols); ++col) {
        const size_t bit = col * kInfo.element_bits;
        std::memcpy(&element.bits, elements + bit / 8, (kInfo.element_bits + 7) / 8);
        element.bits = element.bits >> bit % 8 & ((uint64_t{1} << kInfo.element_bits) - 1);
        if (col % block_cols == 0) {
          std::memcpy(&element.block_scale_bits,
                      scales + col / block_cols * kInfo.block_scale_bytes, kInfo.block_scale_bytes);
        }
        out[col] = Format::Decode(element);
      }
    }
  });
}

}  // namespace sluice
