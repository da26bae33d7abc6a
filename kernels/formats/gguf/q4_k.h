#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d, m, 12 bytes of scales and mins, and 256 nibbles.
struct Q4KWeights {
  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("Q4_K", 4, 0, {.type = 12, .has_min = true, .scale_bits = 6});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return NibblesOfRuns(block + 16, 32, piece);
  }
  static FileScales Scales(const uint8_t* block) {
    FileScales result{HalfAt(block), HalfAt(block + 2)};
    // The first four of each have a byte, whose top bits belong to the last four.
    for (int i = 0; i < 4; ++i) {
      result.scales[i] = block[4 + i] & 63;
      result.mins[i] = block[8 + i] & 63;
      result.scales[4 + i] = (block[12 + i] & 15) | block[4 + i] >> 6 << 4;
      result.mins[4 + i] = block[12 + i] >> 4 | block[8 + i] >> 6 << 4;
    }
    return result;
  }
};

}  // namespace sluice
