#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is d and 32 signed bytes.
struct Q80Weights {
  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("Q8_0", 8, 0, {.type = 8});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return IntegerAt<uint64_t>(block + 2 + 8 * piece);
  }
  static FileScales Scales(const uint8_t* block) { return {HalfAt(block)}; }
};

}  // namespace sluice
