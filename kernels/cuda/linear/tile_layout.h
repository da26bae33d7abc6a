// How the planes of a weight come into shared memory, a step of columns of 16 rows at a time.
#pragma once

#include <vector>

#include "kernels/cuda/runtime/queue.h"
#include "kernels/formats/weight.h"

namespace sluice::cuda {

// Copies are of 16 bytes, so a row gets all such pieces that hold any of its step. They may reach
// kGgufSlackBytes past a plane. The elements come first, in slots of 64 bytes of each row.
struct TileLayout {
  static constexpr int kRows = 16;
  static constexpr int kSlotBytes = 64 * kRows;

  struct Plane {
    uint32_t offset = 0;  // In the record.
    uint32_t row_bytes = 0;
    uint32_t step_bytes = 0;
    uint32_t pieces = 0;  // Of a row.
    uint32_t place = 0;   // In the tile.
  };

  TileLayout() = default;
  // The weight is `offset` into a record. A step is 128 or 256 columns.
  TileLayout(const Queue& queue, const Weight& weight, size_t offset, int step_cols);

  // Whether a step of the weight can be copied whole, also at the end of a row.
  static bool Suits(const Weight& weight);

  WeightFormat format = WeightFormat::kBF16;
  int rows = 0;
  int cols = 0;
  int step_cols = 0;
  int steps = 0;
  int block_shift = 0;  // 1 if two steps share a block of scales.
  int bytes = 0;
  Plane elements;
  Plane high;  // NVFP4 has its row scales here.
  Plane scales;
  const uint32_t* book = nullptr;
};

// Those of all formats, as Queue::code_books has them.
std::vector<uint32_t> ListCodeBooks();

}  // namespace sluice::cuda
