#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d and 32 nibbles.
struct Iq4NlWeights {
  static constexpr CodeValues kValues = kIq4Values;

  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("IQ4_NL", 4, 0, {.type = 20});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return NibblesOfRuns(block + 2, 16, piece);
  }
  static FileScales Scales(const uint8_t* block) { return {HalfAt(block)}; }
};

}  // namespace sluice
