// The two register tiles on which both linear layers and attention are built.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/formats.h"
#include "kernels/cpu/simd_kernels.h"

namespace sluice::SLUICE_SIMD {

// Uninitialised floats on the stack. The element type keeps std::array's code in this namespace.
template <int kSize>
class FloatBuffer {
 public:
  float* data() { return reinterpret_cast<float*>(vectors_.data()); }

 private:
  std::array<Floats, (kSize + kLanes - 1) / kLanes> vectors_;
};

[[gnu::always_inline]] inline Quad SumEach(const std::array<Floats, kDotRows>& vectors) {
  Quad a = FoldToQuad(vectors[0]);
  Quad b = FoldToQuad(vectors[1]);
  Quad c = FoldToQuad(vectors[2]);
  Quad d = FoldToQuad(vectors[3]);
  Transpose(a, b, c, d);
  return (a + b) + (c + d);
}

constexpr int kMaxDotInputs = kRegisters == 32 ? 6 : 3;

// The dot products of four rows of a matrix with kInputs vectors. It reads the matrix as it is
// stored, and pays for that with a sum across lanes at the end.
template <class Format, int kInputs>
class DotTile {
 public:
  using Element = Format::Element;

  // The rows are `step` apart. Those past `last_row` repeat that one.
  DotTile(const Element* matrix, int step, int last_row, ptrdiff_t cols, const float* inputs,
          ptrdiff_t input_stride)
      : inputs_(inputs), input_stride_(input_stride) {
    for (int r = 0; r < kDotRows; ++r) rows_[r] = matrix + std::min(r * step, last_row) * cols;
  }

  // Asks for what lies `bytes` after column `col` of each row.
  [[gnu::always_inline]] void PrefetchAfter(int col, size_t bytes) const {
    for (int r = 0; r < kDotRows; ++r) Prefetch(rows_[r] + col, bytes);
  }

  // Adds the `count` columns from `col`, one vector at most.
  [[gnu::always_inline]] void Add(int col, int count) {
    std::array<Floats, kInputs> inputs;
    for (int i = 0; i < kInputs; ++i) inputs[i] = Load(inputs_ + i * input_stride_ + col, count);
    for (int r = 0; r < kDotRows; ++r) {
      const Floats row = Format::Decode(rows_[r] + col, count);
      for (int i = 0; i < kInputs; ++i) sums_[i][r] = MultiplyAdd(row, inputs[i], sums_[i][r]);
    }
  }

  // The product of input i and row r goes to i * input_stride + r * row_stride.
  [[gnu::always_inline]] void Write(float* to, int input_stride, int row_stride) const {
#pragma GCC unroll 8
    for (int i = 0; i < kInputs; ++i) {
      const Quad products = SumEach(sums_[i]);
      for (int r = 0; r < kDotRows; ++r) to[i * input_stride + r * row_stride] = products[r];
    }
  }

 private:
  std::array<const Element*, kDotRows> rows_;
  const float* inputs_;
  ptrdiff_t input_stride_;
  std::array<std::array<Floats, kDotRows>, kInputs> sums_{};
};

constexpr int kTileRows = kRegisters == 32 ? 12 : 6;
constexpr int kPanelVectors = 2;
constexpr int kPanelWidth = kPanelVectors * kLanes;

// sums[r][lane] += scalars[r][k] * panel[k][lane], for kTileRows rows and the first kVectors of a
// panel. It fills three quarters of the registers with sums, and so runs near the peak of FMA.
template <int kVectors>
class OuterTile {
 public:
  // Starts from sums[kTileRows][kPanelWidth].
  [[gnu::always_inline]] void Read(const float* sums) {
#pragma GCC unroll 16
    for (int r = 0; r < kTileRows; ++r) {
      for (int v = 0; v < kVectors; ++v) sums_[r][v] = Load(sums + r * kPanelWidth + v * kLanes);
    }
  }

  // Multiplies each row by factors[kPanelWidth].
  [[gnu::always_inline]] void Scale(const float* factors) {
#pragma GCC unroll 16
    for (int r = 0; r < kTileRows; ++r) {
      for (int v = 0; v < kVectors; ++v) sums_[r][v] *= Load(factors + v * kLanes);
    }
  }

  // scalars[r][k] lies at r * kRowStride + k * kDepthStride.
  template <int kRowStride, int kDepthStride>
  [[gnu::always_inline]] void Add(const float* scalars, const float* panel, int depth) {
#pragma GCC unroll 2
    for (int k = 0; k < depth; ++k, scalars += kDepthStride, panel += kPanelWidth) {
      std::array<Floats, kVectors> lanes;
      for (int v = 0; v < kVectors; ++v) lanes[v] = Load(panel + v * kLanes);
#pragma GCC unroll 16
      for (int r = 0; r < kTileRows; ++r) {
        const Floats scalar = Broadcast(scalars[r * kRowStride]);
        for (int v = 0; v < kVectors; ++v) sums_[r][v] = MultiplyAdd(scalar, lanes[v], sums_[r][v]);
      }
    }
  }

  [[gnu::always_inline]] void Write(float* sums) const {
#pragma GCC unroll 16
    for (int r = 0; r < kTileRows; ++r) {
      for (int v = 0; v < kVectors; ++v) Store(sums + r * kPanelWidth + v * kLanes, sums_[r][v]);
    }
  }

 private:
  std::array<std::array<Floats, kVectors>, kTileRows> sums_{};
};

// to[col][row] = from[row][col]
inline void TransposeMatrix(const float* from, size_t from_stride, int rows, int cols, float* to,
                            size_t to_stride) {
  const int whole_rows = rows / 4 * 4;
  const int whole_cols = cols / 4 * 4;
  for (int row = 0; row < whole_rows; row += 4) {
    for (int col = 0; col < whole_cols; col += 4) {
      std::array<Quad, 4> quads;
      for (int i = 0; i < 4; ++i) quads[i] = Load<Quad>(from + (row + i) * from_stride + col);
      Transpose(quads[0], quads[1], quads[2], quads[3]);
      for (int i = 0; i < 4; ++i) Store(to + (col + i) * to_stride + row, quads[i]);
    }
  }
  for (int row = 0; row < rows; ++row) {
    for (int col = row < whole_rows ? whole_cols : 0; col < cols; ++col) {
      to[col * to_stride + row] = from[row * from_stride + col];
    }
  }
}

}  // namespace sluice::SLUICE_SIMD
