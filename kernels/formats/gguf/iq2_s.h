#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d, 32 indices, 32 bytes of signs, the indices' high bits, and 16 scales.
struct Iq2SWeights {
  static constexpr CodeValues kValues = kIq2SValues;
  static constexpr const auto& kBook = kIq2SBook;

  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("IQ2_S", 1, 10,
                      {.type = 22,
                       .sub_cols = 16,
                       .scale_bits = 4,
                       .scale_step = 0.25F,
                       .scale_bias = 0.125F,
                       .sign_bits = 8});
  }
  static BookPiece Codes(const uint8_t* block, int piece) {
    return {block[34 + piece], block[2 + piece] | (block[66 + piece / 4] >> piece % 4 * 2 & 3U)
                                                      << 8};
  }
  static FileScales Scales(const uint8_t* block) { return NibbleScales(block, block + 74, 16); }
};

}  // namespace sluice
