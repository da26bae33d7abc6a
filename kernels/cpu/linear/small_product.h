#pragma once

#include <algorithm>

#include "kernels/cpu/cpu_ops.h"

namespace sluice::cpu {

// output[token][row] = input[token] . weight[row], on the calling thread. The weight is one whose
// input needs no arranging.
struct SmallProduct {
  static constexpr int kMaxTokens = LinearBlock::kMaxTokens / kDotRows;

  // Each covers some of the rows.
  static int NumPieces(const Weight& weight) {
    return CeilDiv(CeilDiv(weight.rows, kDotRows), LinearBlock::kMaxRows);
  }

  void RunPiece(const SimdKernels& kernels, int piece) const {
    const int first = piece * LinearBlock::kMaxRows;
    kernels.ProductsOf(weight, tokens)
        .multiply_rows(
            {.weight = weight, .output = {.data = output, .rows = tokens, .cols = weight.rows}},
            {.input = input,
             .first_row = first,
             .rows = std::min(LinearBlock::kMaxRows, CeilDiv(weight.rows, kDotRows) - first),
             .first_token = 0,
             .tokens = tokens});
  }
  void Run(const SimdKernels& kernels) const {
    for (int piece = 0; piece < NumPieces(weight); ++piece) RunPiece(kernels, piece);
  }

  Weight weight;
  const float* input;
  int tokens;
  float* output;
};

}  // namespace sluice::cpu
