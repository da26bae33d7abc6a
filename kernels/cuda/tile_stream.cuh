// The product of a few tokens with a weight, which is bound by reading the weight.
//
// A warp takes a tile of 16 rows and streams it from global memory straight into tensor-core
// operands, with the tokens as the product's columns. Several warps share a tile, each taking every
// so-manyth pair of chunks, until the grid has enough bytes in flight to fill the memory bus.
#pragma once

#include "kernels/cuda/formats.cuh"
#include "kernels/cuda/launch.cuh"

namespace sluice::cuda {

constexpr int kTileRows = 16;
constexpr int kStreamWarps = 8;
constexpr int kStreamThreads = kStreamWarps * kWarpSize;

// How many warps share each of `tiles`.
inline int SplitsFor(const Queue& queue, int tiles) {
  int splits = 1;
  while (splits < kStreamWarps && tiles * splits < 12 * queue.num_multiprocessors) splits *= 2;
  return splits;
}

// This lane's two rows. A gated tile pairs eight gate rows with their up rows, so that both meet in
// one lane.
__device__ inline int2 RowsOfTile(const Weight& weight, int tile, bool gated) {
  const int g = Lane() / 4;
  return gated ? int2{tile * 8 + g, weight.rows / 2 + tile * 8 + g}
               : int2{tile * kTileRows + g, tile * kTileRows + 8 + g};
}

template <class Format>
class TileStream {
 public:
  // Starts the first loads.
  __device__ TileStream(const Weight& weight, int2 rows, int split, int splits)
      : weight_(weight),
        rows_{min(rows.x, weight.rows - 1), min(rows.y, weight.rows - 1)},
        first_(split * 2 * kChunkCols<Format>),
        pair_stride_(splits * 2 * kChunkCols<Format>) {
#pragma unroll
    for (int i = 0; i < kDepth; ++i) Fetch(i, first_);
    scales_ = {Format::RowScale(weight, rows_.x), Format::RowScale(weight, rows_.y)};
  }

  // inputs[j] is the row of token 8 * j + Lane() / 4, or null. The sums are laid out as in Mma.
  template <int kTokenTiles>
  __device__ void Multiply(const Bf16* const (&inputs)[kTokenTiles], float4 (&sums)[kTokenTiles]) {
    const int stride = kDepth / 2 * pair_stride_;
    for (int base = first_; base < weight_.cols; base += stride) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const int col = ColOf(i, base);
#pragma unroll
        for (int piece = 0; piece < Format::kPieces; ++piece) {
          const uint4 upper = Format::Decode(upper_[i], piece);
          const uint4 lower = Format::Decode(lower_[i], piece);
#pragma unroll
          for (int j = 0; j < kTokenTiles; ++j) {
            const bool valid = inputs[j] != nullptr && col < weight_.cols;
            const uint4 x = valid ? As<uint4>(inputs[j] + col + 8 * piece) : uint4{};
            MmaPiece(sums[j], upper, lower, Format::Arrange(x));
          }
        }
        Fetch(i, base + stride);
      }
    }
#pragma unroll
    for (float4& sum : sums) sum = sum * float4{scales_.x, scales_.x, scales_.y, scales_.y};
  }

 private:
  static constexpr int kDepth = 4;  // Chunks in flight.

  __device__ int ColOf(int i, int base) const {
    return base + i / 2 * pair_stride_ + i % 2 * kChunkCols<Format> +
           Lane() % 4 * kLaneCols<Format>;
  }
  __device__ void Fetch(int i, int base) {
    const int col = ColOf(i, base);
    upper_[i] = col < weight_.cols ? Format::Load(weight_, rows_.x, col) : PackedChunk{};
    lower_[i] = col < weight_.cols ? Format::Load(weight_, rows_.y, col) : PackedChunk{};
  }

  Weight weight_;
  int2 rows_;
  int first_;
  int pair_stride_;
  float2 scales_;
  PackedChunk upper_[kDepth];
  PackedChunk lower_[kDepth];
};

// Adds up the sums of each run of `splits` warps. True in the first of a run, which has the result.
template <int kMaxWarps, int kTokenTiles>
__device__ bool SumOverWarps(float4 (&sums)[kTokenTiles], int splits) {
  __shared__ float4 partial[kMaxWarps][kTokenTiles][kWarpSize];
#pragma unroll
  for (int j = 0; j < kTokenTiles; ++j) partial[Warp()][j][Lane()] = sums[j];
  __syncthreads();
  if (Warp() % splits != 0) return false;
  for (int other = Warp() + 1; other < Warp() + splits; ++other) {
#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j) sums[j] = sums[j] + partial[other][j][Lane()];
  }
  return true;
}

// One token's norm, done by every block that needs it. Dividing by the root of the mean square
// commutes with the product, so that waits for the end and costs no second pass.
struct StagedNorm {
  // Writes x * scale to shared memory. The caller synchronises the block.
  __device__ void Stage(const float* x, int cols, const RmsNorm& norm, Bf16* stage) {
    float sum = 0;
#pragma unroll 3
    for (int i = 4 * threadIdx.x; i < cols; i += 4 * kStreamThreads) {
      const float4 v = As<float4>(x + i);
      sum += Dot(v, v);
      As<uint2>(stage + i) = Pack(v * As<float4>(norm.scale + i));
    }
    sum = WarpSum(sum);
    if (Lane() == 0) squares[Warp()] = sum;
  }
  __device__ float Inverse(int cols, const RmsNorm& norm) const {
    float total = 0;
    for (const float part : squares) total += part;
    return rsqrtf(total / cols + norm.epsilon);
  }

  float squares[kStreamWarps];
};

}  // namespace sluice::cuda
