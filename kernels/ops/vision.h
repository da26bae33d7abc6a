// The contracts of a vision tower's ops. Its matrices are LinearOps.
#pragma once

#include <cstdint>

#include "kernels/ops/tensor.h"

namespace sluice {

// The patches of one tile, a row of activations each. They go by blocks of merge x merge, which are
// row-major, as are the patches within one. So a block's rows, side by side, are one token's.
struct PatchGrid {
  struct Place {
    int row;
    int col;
  };

  SLUICE_HOST_DEVICE int size() const { return rows * cols; }
  SLUICE_HOST_DEVICE Place PlaceOf(int patch) const {
    const int block = patch / (merge * merge);
    const int within = patch % (merge * merge);
    const int blocks_across = cols / merge;
    return {block / blocks_across * merge + within / merge,
            block % blocks_across * merge + within % merge};
  }

  int rows = 0;  // Both are multiples of `merge`.
  int cols = 0;
  int merge = 1;
};

// Cuts a picture into patches of [channel][frame][y][x], whose frames are all the same. An element
// is pixel * scales[channel] + scales[3 + channel].
struct PatchifyOp {
  const uint8_t* rgb = nullptr;  // [grid.rows * side][grid.cols * side][3]
  PatchGrid grid;
  int side = 0;
  int frames = 1;
  const float* scales = nullptr;
  Activations output;  // Native
};

// Stretches a square table over the patches: bilinearly, with the corners aligned.
struct PatchPositionsOp {
  // A place along one axis of the table.
  struct Between {
    int low;
    int high;
    float share;  // Of the way from one to the other.
  };

  // Of one among `count` rows or columns of patches.
  SLUICE_HOST_DEVICE Between Locate(int index, int count) const {
    const int gaps = count > 1 ? count - 1 : 1;
    const int low = index * (side - 1) / gaps;
    return {low, low + 1 < side ? low + 1 : low,
            static_cast<float>(index * (side - 1) % gaps) / static_cast<float>(gaps)};
  }

  const float* table = nullptr;  // [side][side][output.cols]
  int side = 0;
  PatchGrid grid;
  Activations output;  // FP32, with a multiple of 4 columns.
};

// output = (input - mean) / sqrt(variance + epsilon) * scale + bias
struct LayerNormOp {
  Activations input;  // FP32, with a multiple of 4 columns.
  const float* scale = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  Activations output;  // Native
};

// values = gelu(values + bias)
struct GeluOp {
  Activations values;  // Native, with a multiple of 8 columns.
  const float* bias = nullptr;
  bool exact = false;  // By way of erf, and not of tanh.
};

// Lets each patch attend to all. With `frequencies`, elements i and i + head_dim / 2 of queries and
// keys are first rotated by Angle(i).
struct PatchAttentionOp {
  static constexpr int kMaxHeadDim = 128;

  SLUICE_HOST_DEVICE float Angle(PatchGrid::Place place, int i) const {
    const int quarter = head_dim / 4;
    return i < quarter ? static_cast<float>(place.row) * frequencies[i]
                       : static_cast<float>(place.col) * frequencies[i - quarter];
  }

  Activations qkv;  // Native: all query heads, all key heads, all value heads. May be overwritten.
  PatchGrid grid;
  int num_heads = 0;
  int head_dim = 0;                    // A multiple of 8.
  const float* frequencies = nullptr;  // [head_dim / 4], optional.
  float scale = 1;                     // Of the scores.
  Activations output;                  // Native [patches, num_heads * head_dim]
};

// Copies a rectangle from one matrix to another, or adds it. Columns come in multiples of 4.
struct SpliceOp {
  Activations from;  // Native
  int from_row = 0;
  int from_col = 0;
  Activations to;  // Native, or FP32, as it is if it `adds`.
  int to_row = 0;
  int to_col = 0;
  int rows = 0;
  int cols = 0;
  bool adds = false;
};

}  // namespace sluice
