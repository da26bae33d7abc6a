// The product of tiles of tokens with packed weights: one weight, or for each tile an expert's.
#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/weight.h"

namespace sluice::cuda {

// Consecutive entries of a list of tokens that is sorted by expert.
struct ExpertTile {
  const std::byte* record;
  int first;
  int count;  // 0 for a tile that is not needed.
};

// Tiles have 16, 32 or 64 tokens.
constexpr int RowsPerBlock(int tile_tokens) { return tile_tokens == 64 ? 256 : 128; }

struct TiledProduct {
  Weight weight;
  int tile_tokens = 0;
  int num_tiles = 0;
  const void* input = nullptr;  // BF16
  void* output = nullptr;
  int output_cols = 0;  // A multiple of 8.

  // Without experts, the weight's columns are cut into `splits`, and the output is the FP32 partial
  // sums [split][num_tokens][output_cols].
  int num_tokens = 0;
  int splits = 1;

  // With experts, the weight is `record_offset` into a tile's record, and the output is BF16. An
  // entry's input and output rows are looked up in these lists, or without one, have its number.
  const ExpertTile* tiles = nullptr;
  size_t record_offset = 0;
  const int* input_rows = nullptr;
  const int* output_rows = nullptr;
  bool gated = false;
};

void Run(const Queue& queue, const TiledProduct& product);

}  // namespace sluice::cuda
