#pragma once

#include "kernels/formats/gguf/q4_k.h"

namespace sluice {

// A file's block is as Q4_K's, with 256 fifth bits before the nibbles.
struct Q5KWeights {
  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("Q5_K", 4, 8, {.type = 13, .has_min = true, .scale_bits = 6});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return NibblesOfRuns(block + 48, 32, piece) | SinglesOfRun(block + 16, piece) << 4;
  }
  static FileScales Scales(const uint8_t* block) { return Q4KWeights::Scales(block); }
};

}  // namespace sluice
