#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d, 16 bits of an index and signs for each piece, and 16 scales.
struct Iq2XsWeights {
  static constexpr CodeValues kValues = kIq2XsValues;
  static constexpr const auto& kBook = kIq2XsBook;

  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("IQ2_XS", 1, 8,
                      {.type = 17,
                       .sub_cols = 16,
                       .scale_bits = 4,
                       .scale_step = 0.25F,
                       .scale_bias = 0.125F,
                       .sign_bits = 7});
  }
  static BookPiece Codes(const uint8_t* block, int piece) {
    const uint32_t both = HalfAt(block + 2 + 2 * piece);
    return {both >> 9, both & 511};
  }
  static FileScales Scales(const uint8_t* block) { return NibbleScales(block, block + 66, 16); }
};

}  // namespace sluice
