#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d, 64 indices, their ninth bits, 32 bytes of signs, and 8 scales.
struct Iq3SWeights {
  static constexpr CodeValues kValues = kIq3SValues;
  static constexpr const auto& kBook = kIq3SBook;

  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat(
        "IQ3_S", 2, 10,
        {.type = 21, .scale_bits = 4, .scale_step = 2, .scale_bias = 1, .sign_bits = 8});
  }
  static BookPiece Codes(const uint8_t* block, int piece) {
    const auto index = [&](int i) { return block[2 + i] | (block[66 + i / 8] >> i % 8 & 1U) << 8; };
    return {block[74 + piece], index(2 * piece), index(2 * piece + 1)};
  }
  static FileScales Scales(const uint8_t* block) { return NibbleScales(block, block + 106, 8); }
};

}  // namespace sluice
