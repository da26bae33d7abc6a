// What a format of weights is made of. Each has a file beside this one, and a place in weight.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/ops/tensor.h"

namespace sluice {

// How one of GGUF's types makes weights of its planes. gguf/layout.h explains it.
struct GgufInfo {
  int type = 0;  // Its number in a file.
  int zero = 0;
  bool has_min = false;
  int sub_cols = 32;
  int scale_bits = 0;
  float scale_step = 1;
  float scale_bias = 0;
  int sign_bits = 0;
};

// A format's row of facts, from which every size follows. A matrix has up to four planes: its
// elements, a scale for each block of them, an FP32 scale for each row, and further bits of its
// elements. Blocks at its edges may be short.
struct FormatInfo {
  // Of block_cols: each matrix has its own, which is Weight::group.
  static constexpr int kOwnGroup = 0;

  const char* name;
  int element_bits;  // Of two in a byte, the low one comes first.
  int block_rows = 1;
  int block_cols = 1;
  int block_scale_bytes = 0;
  bool row_scales = false;
  int col_multiple = 32;  // Of every matrix, and of every cut between its columns.
  bool quantised = true;
  FloatType plain_type = FloatType::kBF16;  // If it is not quantised.
  int high_bits = 0;                        // For each eight columns.
  GgufInfo gguf;
};

// What a format's reference decoder makes one weight of.
struct StoredElement {
  uint32_t bits;
  uint32_t block_scale_bits;
  float row_scale;
};

}  // namespace sluice
