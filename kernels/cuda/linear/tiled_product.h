// The product of tiles of tokens with packed weights: one weight, or for each tile an expert's.
#pragma once

#include "kernels/cuda/runtime/queue.h"
#include "kernels/formats/weight.h"

namespace sluice::cuda {

// Consecutive entries of a list of tokens that is sorted by expert.
struct alignas(16) ExpertTile {
  const std::byte* record;
  int first;
  int count;
};

// The product has two forms. That by slabs is Hopper's, and on any GPU that of GGUF's formats.
inline bool TakesSlabs(const Queue& queue, WeightFormat format) {
  return queue.warpgroup_mma || IsGgufFormat(format);
}

// Without slabs, how the kernel divides the work.
struct TileShape {
  int tokens;
  int rows;    // Of the weight, at a time.
  int blocks;  // That the GPU runs at once.
};

// The shape that suits about this many tokens. None has fewer than kMinTileTokens.
TileShape TileShapeFor(const Queue& queue, int tokens);
constexpr int kMinTileTokens = 16;
constexpr int kMaxTileTokens = 128;
constexpr int kMaxPortableTileTokens = 64;
int MostTileTokens(const Queue& queue, const Weight& weight);

// The input is BF16. For slabs, it is in the order in which the weight is unpacked, and padded
// with zeros to this many columns.
SLUICE_HOST_DEVICE constexpr int ArrangedCols(int cols) { return (cols + 127) / 128 * 128; }
// Returns norm(input) in that form, which is in `buffer` unless it is the input itself.
const void* PrepareTiledInput(const Queue& queue, const Activations& input, const RmsNorm& norm,
                              WeightFormat format, void* buffer);

struct TiledProduct {
  enum class Output : uint8_t {
    kF32,
    kBF16,
    kNextInput,  // activation(gate, up), as the input of a product in the same order.
    // Only for slabs:
    kAddF32,
    kGated,
  };

  SLUICE_HOST_DEVICE bool gated() const {
    return form == Output::kNextInput || form == Output::kGated;
  }

  Weight weight;
  int tile_tokens = 0;  // A TileShape's, or for slabs, a multiple of 8.
  int num_tiles = 0;    // With experts, at most.
  const void* input = nullptr;
  Output form = Output::kF32;
  void* output = nullptr;
  int output_cols = 0;  // A multiple of 8. For slabs, of 2 unless they are FP32.
  Activation activation;

  // The weight's columns are cut into so many parts, and the output is then their partial sums
  // [split][num_tokens][output_cols]. For slabs this is a limit, and the parts are added up.
  int splits = 1;
  float* partials = nullptr;  // For that, of PartialFloats.

  // Without experts.
  int num_tokens = 0;
  const float* bias = nullptr;  // Only for slabs.

  // With experts, the weight is `record_offset` into a tile's record. An entry has an output row of
  // its number, and so an input row, unless that is listed.
  const ExpertTile* tiles = nullptr;
  const int* tile_count = nullptr;
  size_t record_offset = 0;
  const int* input_rows = nullptr;
  size_t bias_offset = 0;  // Into the record. 0 for none.
  // Whether the kernel before lets this one start only once the tiles are there.
  bool has_tiles_early = false;
};

void Run(const Queue& queue, const TiledProduct& product);

constexpr int kSlabRows = 256;
inline size_t PartialFloats(const Queue& queue, WeightFormat format, int tile_tokens) {
  return TakesSlabs(queue, format) ? size_t{kSlabRows} * tile_tokens * queue.num_multiprocessors
                                   : 0;
}
void RunBySlabs(const Queue& queue, const TiledProduct& product);

}  // namespace sluice::cuda
