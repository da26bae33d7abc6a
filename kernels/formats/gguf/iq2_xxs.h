#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d, and for each 32 columns four indices and a word of signs and a scale.
struct Iq2XxsWeights {
  static constexpr CodeValues kValues = kIq2XxsValues;
  static constexpr const auto& kBook = kIq2XxsBook;

  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat(
        "IQ2_XXS", 1, 7,
        {.type = 16, .scale_bits = 4, .scale_step = 0.25F, .scale_bias = 0.125F, .sign_bits = 7});
  }
  static BookPiece Codes(const uint8_t* block, int piece) {
    const uint8_t* run = block + 2 + piece / 4 * 8;
    return {IntegerAt<uint32_t>(run + 4) >> piece % 4 * 7 & 127, run[piece % 4]};
  }
  static FileScales Scales(const uint8_t* block) {
    FileScales result{HalfAt(block)};
    for (int i = 0; i < 8; ++i) result.scales[i] = block[9 + 8 * i] >> 4;
    return result;
  }
};

}  // namespace sluice
