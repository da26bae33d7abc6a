// Brings a token's row into the order in which the product by slabs unpacks a weight.
#pragma once

#include "kernels/cuda/linear/formats.cuh"
#include "kernels/cuda/linear/tiled_product.h"

namespace sluice::cuda {

// Where a lane's piece starts, if the pieces of a quad's lanes interleave.
template <class Format>
__device__ int FirstColumnOf(int piece, int lane) {
  return piece / Format::kPieces * kChunkCols<Format> + lane * kLaneCols<Format> +
         piece % Format::kPieces * 8;
}

// The column that lies at a place of an arranged row.
template <class Format>
__device__ int ColumnAt(unsigned place) {
  return FirstColumnOf<Format>(place / 32, place / 2 % 4) +
         Format::ColumnOf(place / 8 % 4, place % 2);
}

// With one block.
__device__ inline float InverseRms(const float* x, int cols, const RmsNorm& norm) {
  float squares = 0;
#pragma unroll 4
  for (int i = 4 * threadIdx.x; i < cols; i += 4 * blockDim.x)
    squares += Dot(As<float4>(x + i), As<float4>(x + i));
  return rsqrtf(BlockSum(squares) / cols + norm.epsilon);
}

// With one block, writes norm(input) of one token. A thread takes a piece.
template <class Format>
__device__ void ArrangeRow(const Activations& input, const RmsNorm& norm, size_t token,
                           Bf16* output) {
  const float* x = TokenRow<float>(input, token);
  const float inverse = norm.scale != nullptr ? InverseRms(x, input.cols, norm) : 0;
  const int padded = ArrangedCols(input.cols);
  uint32_t* pairs = reinterpret_cast<uint32_t*>(output + token * padded);
#pragma unroll 2
  for (int i = threadIdx.x; i < padded / 8; i += blockDim.x) {
    const int col = FirstColumnOf<Format>(i / 4, i % 4);
    const auto normed = [&](int at) {
      return As<float4>(x + at) * inverse * As<float4>(norm.scale + at);
    };
    uint4 y = {};
    if (col < input.cols) {
      y = Format::Arrange(norm.scale != nullptr ? Pack(normed(col), normed(col + 4))
                                                : As<uint4>(TokenRow(input, token) + col));
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) pairs[i / 4 * 16 + 4 * j + i % 4] = (&y.x)[j];
  }
}

}  // namespace sluice::cuda
