// The tiled product for GPUs without warpgroups.
//
// A block takes one tile of tokens and 128 or 256 rows of the weight. The tokens go through shared
// memory. Each warp has rows of its own, which go from global memory through registers, and are
// unpacked once for the whole tile. Small tiles are bound by memory, and large ones by tensor
// cores.

#include "kernels/cuda/linear/formats.cuh"
#include "kernels/cuda/linear/tiled_product.h"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

template <int kCount>
__device__ void StoreRun(float* to, const float (&y)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) As<float4>(to + i) = {y[i], y[i + 1], y[i + 2], y[i + 3]};
}

template <int kCount>
__device__ void StoreRun(Bf16* to, const float (&y)[kCount]) {
  struct alignas(2 * kCount) {
    uint32_t pairs[kCount / 2];
  } run;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) run.pairs[i] = Pack(y[2 * i], y[2 * i + 1]);
  As<decltype(run)>(to) = run;
}

template <class Format, int kTokens>
struct Tile {
  // A lane's rows are consecutive outputs, so that it stores them together. Row i meets row
  // i + kRows / 2 in one Mma; if the product is gated, that is its up row.
  static constexpr int kRows = kTokens == 64 ? 8 : 4;
  static constexpr int kDepth = kTokens == 64 ? 2 : 4;  // Chunks in flight.
  static constexpr int kCols = kChunkCols<Format>;
  static constexpr int kPiecesPerToken = kCols / 8;
  // Two tokens' reads of 64 bytes then fall in different banks.
  static constexpr int kTokenStride = kPiecesPerToken | 4;
  using Stage = uint4[kTokens][kTokenStride];

  __device__ int RowOf(int i) const {
    const int row = gated ? first_output + i % (kRows / 2) + i / (kRows / 2) * (weight.rows / 2)
                          : first_output + i;
    return min(row, weight.rows - 1);
  }

  __device__ void FetchWeights(int slot, int start) {
    const int col = start + Lane() % 4 * kLaneCols<Format>;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      chunks[slot][i] =
          col < end ? PackedRow<Format>(weight, RowOf(i)).Load(weight, col / kLaneCols<Format>)
                    : PackedChunk{};
    }
  }

  // The four lanes' first pieces are stored side by side, then their second ones.
  __device__ void FetchInputs(Stage& stage, const Bf16* const* inputs, int start) const {
    const int piece = threadIdx.x % kPiecesPerToken;
    const int col = start + 8 * piece;
    for (int token = threadIdx.x / kPiecesPerToken; token < kTokens;
         token += kThreads / kPiecesPerToken) {
      CopyAsync(SharedAddress(&stage[token][piece % Format::kPieces * 4 + piece / Format::kPieces]),
                inputs[token] + col, token < count && col < end);
    }
    CommitCopies();
  }

  __device__ void Multiply(int slot, const Stage& stage) {
#pragma unroll
    for (int piece = 0; piece < Format::kPieces; ++piece) {
      uint4 rows[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) rows[i] = Format::Decode(chunks[slot][i], piece);
#pragma unroll
      for (int j = 0; j < kTokens / 8; ++j) {
        const uint4 x = Format::Arrange(stage[8 * j + Lane() / 4][4 * piece + Lane() % 4]);
#pragma unroll
        for (int i = 0; i < kRows / 2; ++i) MmaPiece(sums[i][j], rows[i], rows[i + kRows / 2], x);
      }
    }
  }

  __device__ void Store(const TiledProduct& product, size_t first_row) const {
    if (first_output >= product.output_cols) return;
    float scales[kRows];
    float biases[kRows] = {};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      scales[i] = RowScale<Format>(weight, RowOf(i));
      if (product.bias_offset != 0)
        biases[i] = PartOf<float>(weight, product.bias_offset - product.record_offset)[RowOf(i)];
    }
#pragma unroll
    for (int j = 0; j < kTokens / 4; ++j) {
      const int token = j / 2 * 8 + Lane() % 4 * 2 + j % 2;
      if (token >= count) continue;
      float y[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        y[i] =
            biases[i] + scales[i] * (&sums[i % (kRows / 2)][j / 2].x)[i / (kRows / 2) * 2 + j % 2];
      }
      const size_t at = (first_row + token) * product.output_cols + first_output;
      if (gated) {
        float products[kRows / 2];
#pragma unroll
        for (int i = 0; i < kRows / 2; ++i)
          products[i] = Activate(product.activation, y[i], y[i + kRows / 2]);
        StoreRun(static_cast<Bf16*>(product.output) + at, products);
      } else if (product.form == TiledProduct::Output::kBF16) {
        StoreRun(static_cast<Bf16*>(product.output) + at, y);
      } else {
        StoreRun(static_cast<float*>(product.output) + at, y);
      }
    }
  }

  Weight weight;
  bool gated;
  int first_output;
  int count;  // Of tokens.
  int end;    // Of the block's columns.
  PackedChunk chunks[kDepth][kRows];
  float4 sums[kRows / 2][kTokens / 8];
};

template <class Format, int kTokens>
__global__ void __launch_bounds__(kThreads, kTokens == 64 ? 2 : 3)
    MultiplyTiles(TiledProduct product) {
  using T = Tile<Format, kTokens>;
  __shared__ typename T::Stage stages[T::kDepth];
  __shared__ const Bf16* inputs[kTokens];
  LetNextKernelStart();

  T tile = {product.weight, product.gated()};
  int first = blockIdx.y * kTokens;
  tile.count = min(kTokens, product.num_tokens - first);
  if (product.tiles != nullptr) {
    AwaitEarlierKernels();
    const ExpertTile expert = product.tiles[blockIdx.y];
    if (blockIdx.y >= *product.tile_count) return;
    tile.weight.data = expert.record + product.record_offset;
    tile.count = expert.count;
    first = expert.first;
  }
  tile.first_output =
      (blockIdx.x * kThreads + threadIdx.x) / 4 * (tile.gated ? T::kRows / 2 : T::kRows);
  const int split_cols = CeilDiv(CeilDiv(tile.weight.cols, T::kCols), product.splits) * T::kCols;
  const int begin = blockIdx.z * split_cols;
  tile.end = min(begin + split_cols, tile.weight.cols);
#pragma unroll
  for (int slot = 0; slot < T::kDepth; ++slot) tile.FetchWeights(slot, begin + slot * T::kCols);
  AwaitEarlierKernels();

  if (threadIdx.x < kTokens) {
    const int entry = first + min(static_cast<int>(threadIdx.x), tile.count - 1);
    const size_t row = product.input_rows != nullptr ? product.input_rows[entry] : entry;
    inputs[threadIdx.x] = static_cast<const Bf16*>(product.input) + row * tile.weight.cols;
  }
  __syncthreads();
#pragma unroll
  for (int slot = 0; slot < T::kDepth - 1; ++slot)
    tile.FetchInputs(stages[slot], inputs, begin + slot * T::kCols);

  for (int base = begin; base < tile.end; base += T::kDepth * T::kCols) {
#pragma unroll
    for (int slot = 0; slot < T::kDepth; ++slot) {
      const int start = base + slot * T::kCols;
      if (start >= tile.end) break;
      AwaitCopies<T::kDepth - 2>();
      __syncthreads();
      tile.FetchInputs(stages[(slot + T::kDepth - 1) % T::kDepth], inputs,
                       start + (T::kDepth - 1) * T::kCols);
      tile.Multiply(slot, stages[slot]);
      tile.FetchWeights(slot, start + T::kDepth * T::kCols);
    }
  }
  AwaitCopies<0>();
  tile.Store(product, blockIdx.z * product.num_tokens + first);
}

}  // namespace

TileShape TileShapeFor(const Queue& queue, int tokens) {
  const int processors = queue.num_multiprocessors;
  if (tokens > 48) return {64, 256, 2 * processors};
  return {tokens <= 16 ? 16 : 32, 128, 3 * processors};
}

void Run(const Queue& queue, const TiledProduct& product) {
  if (TakesSlabs(queue, product.weight.format)) return RunBySlabs(queue, product);
  const int tokens = product.tile_tokens;
  const dim3 blocks(CeilDiv(product.weight.rows, TileShapeFor(queue, tokens).rows),
                    product.num_tiles, product.splits);
  WithFormat(product.weight.format, [&]<class Format>(Format) {
    Launch(queue,
           tokens == 16 ? MultiplyTiles<Format, 16>
                        : (tokens == 32 ? MultiplyTiles<Format, 32> : MultiplyTiles<Format, 64>),
           {blocks, kThreads}, product);
  });
}

}  // namespace sluice::cuda
