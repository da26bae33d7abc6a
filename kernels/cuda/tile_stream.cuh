// The product of a few tokens with a weight, which is bound by reading the weight.
//
// A block has some tiles of 16 rows. Its warps share their columns, laid end to end, in equal runs,
// and stream them from global memory straight into tensor-core operands, with the tokens as the
// product's columns. A block fills a multiprocessor: on an H100, half-size blocks that let the next
// kernel start beside them were 10 to 20% slower, as two of a kind often landed together.
#pragma once

#include <algorithm>

#include "kernels/cuda/formats.cuh"
#include "kernels/cuda/launch.cuh"

namespace sluice::cuda {

constexpr int kTileRows = 16;
constexpr int kStreamWarps = 16;
constexpr int kStreamThreads = kStreamWarps * kWarpSize;

// Row i of a tile. A gated tile has eight gate rows, then their up rows.
__device__ inline int RowOfTile(const Weight& weight, int tile, int i, bool gated) {
  return gated ? i / 8 * (weight.rows / 2) + tile * 8 + i % 8 : tile * kTileRows + i;
}

// Part `index` of `count` nearly equal ones of `total` tiles.
struct TileRange {
  __device__ TileRange(int total, int index, int count)
      : first(total * index / count), size(total * (index + 1) / count - first) {}

  int first;
  int size;
};

// Rows of BF16 inputs in shared memory, in the order in which lanes read them, and padded with
// zeros. Dividing by the root of the mean square commutes with the product, so a norm leaves that
// for the end and needs no second pass.
class StagedInputs {
 public:
  static constexpr size_t kMaxBytes = 70 << 10;

  __host__ __device__ static size_t Bytes(int rows, int cols) {
    return rows * (StrideOf(cols) * sizeof(uint4) + CeilDiv(RunsOf(cols), 4) * sizeof(float4));
  }

  __device__ StagedInputs(uint4* memory, int rows, int cols)
      : pieces_(memory), rows_(rows), cols_(cols) {}

  // The input is FP32 with a norm, and else BF16. Its rows are `input_rows`, or the first ones. The
  // caller synchronises the block.
  template <class Format>
  __device__ void Fill(const void* input, const RmsNorm& norm, const int* input_rows = nullptr) {
    if (norm.scale != nullptr) {
      ForEachPiece<Format, true>(input_rows, [&](int at, int col) {
        const float* x = static_cast<const float*>(input) + at;
        const float4 low = col < cols_ ? As<float4>(x) : float4{};
        const float4 high = col < cols_ ? As<float4>(x + 4) : float4{};
        const float* scale = norm.scale + min(col, cols_ - 8);
        const uint4 piece = Pack(low * As<float4>(scale), high * As<float4>(scale + 4));
        return Loaded{piece, Dot(low, low) + Dot(high, high)};
      });
    } else {
      ForEachPiece<Format, false>(input_rows, [&](int at, int col) {
        return Loaded{col < cols_ ? As<uint4>(static_cast<const Bf16*>(input) + at) : uint4{}};
      });
    }
  }

  __device__ const uint4* Row(int row) const { return pieces_ + row * StrideOf(cols_); }

  __device__ float InverseRms(int row, const RmsNorm& norm) const {
    float total = 0;
    for (int i = 0; i < RunsOf(cols_); ++i) total += squares()[row * RunsOf(cols_) + i];
    return rsqrtf(total / cols_ + norm.epsilon);
  }

 private:
  struct Loaded {
    uint4 piece;
    float squares;
  };

  // A warp fills a run of 256 columns at a time.
  __host__ __device__ static int RunsOf(int cols) { return CeilDiv(cols, 8 * kWarpSize); }
  // Two rows' reads of 64 bytes fall in different banks.
  __host__ __device__ static int StrideOf(int cols) { return RunsOf(cols) * kWarpSize + 4; }
  __device__ float* squares() const {
    return reinterpret_cast<float*>(pieces_ + rows_ * StrideOf(cols_));
  }

  template <class Format, bool kNormed, class Load>
  __device__ void ForEachPiece(const int* input_rows, Load load) {
    constexpr int kPieces = Format::kPieces;
    constexpr int kAtOnce = kNormed ? 2 : 4;
    const int runs = RunsOf(cols_);
    const int place =
        Lane() / (4 * kPieces) * 4 * kPieces + Lane() % kPieces * 4 + Lane() / kPieces % 4;
    for (int base = Warp(); base < rows_ * runs; base += kAtOnce * kStreamWarps) {
      Loaded loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int run = base + i * kStreamWarps;
        const int row = rows_ == 1 ? 0 : run / runs;
        const int col = 8 * ((run - row * runs) * kWarpSize + Lane());
        if (run < rows_ * runs)
          loaded[i] = load((input_rows != nullptr ? input_rows[row] : row) * cols_ + col, col);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int run = base + i * kStreamWarps;
        if (run >= rows_ * runs) break;
        pieces_[run * kWarpSize + (rows_ == 1 ? 0 : run / runs * 4) + place] =
            Format::Arrange(loaded[i].piece);
        if (kNormed) squares()[run] = WarpSum(loaded[i].squares);
      }
    }
  }

  uint4* pieces_;
  int rows_;
  int cols_;
};

// One of a block's tiles.
struct StreamedTile {
  Weight weight;  // Without data, the product is zero.
  int tile;
  bool gated;
  int input_row;  // Of its first token.
};

// The shared memory that the partial sums of a block's tiles take.
__host__ __device__ constexpr size_t PartialBytes(int tiles, int tokens) {
  return (tiles + kStreamWarps) * tokens * kTileRows * sizeof(float);
}

__host__ __device__ constexpr int MostTiles(int tokens) {
  constexpr int kMaxPartialBytes = 28 << 10;
  return kMaxPartialBytes / (tokens * kTileRows * 4) - kStreamWarps;
}

// How many blocks share `tiles`: `wanted`, or a multiple if each could not hold its sums, less
// those that would not lower the largest share. A tile counts `copies` times.
inline int BlocksFor(int tiles, int wanted, int tokens, int copies = 1) {
  const int most = MostTiles(tokens) / copies;
  return CeilDiv(tiles, CeilDiv(tiles, CeilDiv(tiles, most * wanted) * wanted));
}

// `Tiles` maps the number of one of the block's tiles to a StreamedTile.
template <class Format, int kTokenTiles, class Tiles>
class TileStream {
 public:
  __device__ TileStream(Tiles tiles, int num_tiles, int cols, int tokens, float* partials)
      : tiles_(tiles),
        tokens_(tokens),
        partials_(partials),
        parts_(cols / kLaneCols<Format>),
        pairs_(CeilDiv(parts_, kPairParts)),
        run_(CeilDiv(num_tiles * pairs_, kStreamWarps)),
        left_(min(run_, num_tiles * pairs_ - Warp() * run_)),
        tile_(Warp() * run_ / pairs_) {}

  // Starts the first loads.
  __device__ void Begin() {
    if (left_ > 0) Start(Warp() * run_ - tile_ * pairs_);
  }

  // Ends by synchronising the block.
  __device__ void Multiply(const StagedInputs& inputs) {
    while (begin_ < end_) {
      float4 sums[kTokenTiles] = {};
      const int input_row = tiles_(tile_).input_row;
      if (weight_.data != nullptr) Accumulate(inputs, input_row, sums);
#pragma unroll
      for (int i = 0; i < 2 * kTokenTiles; ++i) {
        const int token = i / 2 * 8 + Lane() % 4 * 2 + i % 2;
        if (token >= tokens_) continue;
        float* at = partials_ + ((tile_ + Warp()) * tokens_ + token) * kTileRows + Lane() / 4;
        at[0] = (i % 2 ? sums[i / 2].y : sums[i / 2].x) * scales_.x;
        at[8] = (i % 2 ? sums[i / 2].w : sums[i / 2].z) * scales_.y;
      }
      if (left_ <= 0) break;
      ++tile_;
      Start(0);
    }
    __syncthreads();
  }

  __device__ float Sum(int tile, int token, int row) const {
    float sum = 0;
    for (int warp = tile * pairs_ / run_; warp * run_ < (tile + 1) * pairs_; ++warp)
      sum += partials_[((tile + warp) * tokens_ + token) * kTileRows + row];
    return sum;
  }

 private:
  static constexpr int kDepth = 4;      // Chunks in flight.
  static constexpr int kPairParts = 8;  // Lanes' parts in two chunks, which fill a cache line.

  __device__ static int RowOf(const StreamedTile& tile, int i) {
    return min(RowOfTile(tile.weight, tile.tile, i, tile.gated), tile.weight.rows - 1);
  }

  // Takes the warp's share of the current tile, from a pair of chunks on.
  __device__ void Start(int first) {
    const int count = min(left_, pairs_ - first);
    left_ -= count;
    begin_ = first * kPairParts;
    end_ = min((first + count) * kPairParts, parts_);
    const StreamedTile tile = tiles_(tile_);
    weight_ = tile.weight;
    scales_ = {};
    if (weight_.data == nullptr) return;
    const int2 rows = {RowOf(tile, Lane() / 4), RowOf(tile, Lane() / 4 + 8)};
    rows_[0] = {tile.weight, rows.x};
    rows_[1] = {tile.weight, rows.y};
#pragma unroll
    for (int i = 0; i < kDepth; ++i) Fetch(i, begin_);
    scales_ = {Format::RowScale(tile.weight, rows.x), Format::RowScale(tile.weight, rows.y)};
  }

  __device__ void Fetch(int i, int base) {
    const int part = base + 4 * i + Lane() % 4;
    upper_[i] = part < end_ ? rows_[0].Load(weight_, part) : PackedChunk{};
    lower_[i] = part < end_ ? rows_[1].Load(weight_, part) : PackedChunk{};
  }

  __device__ void Accumulate(const StagedInputs& inputs, int input_row,
                             float4 (&sums)[kTokenTiles]) {
    const uint4* x[kTokenTiles];
#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j)
      x[j] = inputs.Row(input_row + min(8 * j + Lane() / 4, tokens_ - 1)) + Lane() % 4;
    for (int base = begin_; base < end_; base += 4 * kDepth) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (i % 2 == 0 && base + 4 * i >= end_) break;
#pragma unroll
        for (int piece = 0; piece < Format::kPieces; ++piece) {
          const uint4 upper = Format::Decode(upper_[i], piece);
          const uint4 lower = Format::Decode(lower_[i], piece);
#pragma unroll
          for (int j = 0; j < kTokenTiles; ++j)
            MmaPiece(sums[j], upper, lower, x[j][(base + 4 * i) * Format::kPieces + 4 * piece]);
        }
        Fetch(i, base + 4 * kDepth);
      }
    }
  }

  Tiles tiles_;
  int tokens_;
  float* partials_;  // [tile + warp][token][row]
  int parts_;        // Of a row.
  int pairs_;        // Of chunks, in a row.
  int run_;          // The pairs of each warp.
  int left_;         // Those of this warp that it has not started.
  int tile_;
  int begin_ = 0;  // The parts of the current tile that it takes.
  int end_ = 0;
  Weight weight_;
  float2 scales_;
  PackedRow<Format> rows_[2];
  PackedChunk upper_[kDepth];
  PackedChunk lower_[kDepth];
};

}  // namespace sluice::cuda
