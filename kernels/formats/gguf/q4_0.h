#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d and 32 nibbles.
struct Q40Weights {
  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("Q4_0", 4, 0, {.type = 2, .zero = 8});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return NibblesOfRuns(block + 2, 16, piece);
  }
  static FileScales Scales(const uint8_t* block) { return {HalfAt(block)}; }
};

}  // namespace sluice
