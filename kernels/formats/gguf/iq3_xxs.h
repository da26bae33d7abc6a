#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d, 64 indices, and for each 32 columns a word of signs and a scale.
struct Iq3XxsWeights {
  static constexpr CodeValues kValues = kIq3XxsValues;
  static constexpr const auto& kBook = kIq3XxsBook;

  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat(
        "IQ3_XXS", 2, 7,
        {.type = 18, .scale_bits = 4, .scale_step = 0.5F, .scale_bias = 0.25F, .sign_bits = 7});
  }
  static BookPiece Codes(const uint8_t* block, int piece) {
    return {IntegerAt<uint32_t>(block + 66 + piece / 4 * 4) >> piece % 4 * 7 & 127,
            block[2 + 2 * piece], block[3 + 2 * piece]};
  }
  static FileScales Scales(const uint8_t* block) {
    FileScales result{HalfAt(block)};
    for (int i = 0; i < 8; ++i) result.scales[i] = block[69 + 4 * i] >> 4;
    return result;
  }
};

}  // namespace sluice
