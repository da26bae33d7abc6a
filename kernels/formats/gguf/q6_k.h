#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is 256 nibbles, 256 pairs of high bits, 16 signed scales and d.
struct Q6KWeights {
  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat(
        "Q6_K", 4, 16,
        {.type = 14, .zero = 32, .sub_cols = 16, .scale_bits = 8, .scale_bias = -128});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return NibblesOfRuns(block, 64, piece) | PairsOfRuns(block + 128, piece) << 4;
  }
  static FileScales Scales(const uint8_t* block) {
    FileScales result{HalfAt(block + 208)};
    for (int i = 0; i < 16; ++i) result.scales[i] = block[192 + i] ^ 0x80;
    return result;
  }
};

}  // namespace sluice
