#pragma once

#include "kernels/formats/gguf/layout.h"

namespace sluice {

// A file's block is 256 third bits, 256 pairs of bits, the scales' nibbles and high bits, and d.
struct Q3KWeights {
  SLUICE_HOST_DEVICE static constexpr FormatInfo Info() {
    return GgufFormat("Q3_K", 2, 8,
                      {.type = 11, .zero = 4, .sub_cols = 16, .scale_bits = 6, .scale_bias = -32});
  }
  static uint64_t Codes(const uint8_t* block, int piece) {
    return PairsOfRuns(block + 32, piece) | SinglesOfRun(block, piece) << 2;
  }
  static FileScales Scales(const uint8_t* block) {
    FileScales result{HalfAt(block + 108)};
    for (int i = 0; i < 16; ++i) {
      result.scales[i] =
          (block[96 + i % 8] >> i / 8 * 4 & 15) | (block[104 + i % 4] >> i / 4 * 2 & 3) << 4;
    }
    return result;
  }
};

}  // namespace sluice
