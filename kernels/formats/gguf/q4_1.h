#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d, m and 32 nibbles.
struct Q41Weights {
  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("Q4_1", 4, 0, {.type = 3, .has_min = true});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return NibblesOfRuns(block + 4, 16, piece);
  }
  static FileScales Scales(const uint8_t* block) { return {HalfAt(block), HalfAt(block + 2)}; }
};

}  // namespace sluice
