#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d, 32 fifth bits and 32 nibbles.
struct Q50Weights {
  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("Q5_0", 4, 8, {.type = 6, .zero = 16});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return NibblesOfRuns(block + 6, 16, piece) | BytesOfBits(block[2 + piece]) << 4;
  }
  static FileScales Scales(const uint8_t* block) { return {HalfAt(block)}; }
};

}  // namespace sluice
