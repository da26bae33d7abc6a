#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d, m, 32 fifth bits and 32 nibbles.
struct Q51Weights {
  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("Q5_1", 4, 8, {.type = 7, .has_min = true});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return NibblesOfRuns(block + 8, 16, piece) | BytesOfBits(block[4 + piece]) << 4;
  }
  static FileScales Scales(const uint8_t* block) { return {HalfAt(block), HalfAt(block + 2)}; }
};

}  // namespace sluice
