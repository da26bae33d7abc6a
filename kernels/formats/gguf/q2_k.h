#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is 16 bytes of a scale and a min, 256 pairs of bits, d and m.
struct Q2KWeights {
  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("Q2_K", 2, 0, {.type = 10, .has_min = true, .sub_cols = 16, .scale_bits = 4});
  }
  static uint64_t Codes(const uint8_t* block, int piece) { return PairsOfRuns(block + 16, piece); }
  static FileScales Scales(const uint8_t* block) {
    FileScales result{HalfAt(block + 80), HalfAt(block + 82)};
    for (int i = 0; i < 16; ++i) {
      result.scales[i] = block[i] & 15;
      result.mins[i] = block[i] >> 4;
    }
    return result;
  }
};

}  // namespace sluice
