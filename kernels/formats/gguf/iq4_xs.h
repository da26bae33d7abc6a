#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d, the scales' high bits and their nibbles, and 256 nibbles.
struct Iq4XsWeights {
  static constexpr CodeValues kValues = kIq4Values;

  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("IQ4_XS", 4, 0, {.type = 23, .scale_bits = 6, .scale_bias = -32});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return NibblesOfRuns(block + 8, 16, piece);
  }
  static FileScales Scales(const uint8_t* block) {
    FileScales result = NibbleScales(block, block + 4, 8);
    for (int i = 0; i < 8; ++i) result.scales[i] |= (HalfAt(block + 2) >> 2 * i & 3) << 4;
    return result;
  }
};

}  // namespace sluice
