// The product of a few tokens with a weight, which is bound by reading the weight.
//
// A block has some tiles of 16 rows. Its warps share their columns, laid end to end, in equal runs,
// and stream them from global memory straight into tensor-core operands, with the tokens as the
// product's columns. A block takes half of a multiprocessor, which leaves the other half for the
// next kernel to start fetching in.
#pragma once

#include <algorithm>

#include "kernels/cuda/formats.cuh"
#include "kernels/cuda/launch.cuh"

#ifndef K_WARPS
#define K_WARPS 12
#define K_BLOCKS 2
#define K_DEPTH 3
#define K_RING
#endif

namespace sluice::cuda {

constexpr int kTileRows = 16;
constexpr int kStreamWarps = K_WARPS;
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

  // The input is FP32 with a norm, and else BF16. The caller synchronises the block.
  template <class Format>
  __device__ void Fill(const void* input, const RmsNorm& norm) {
    if (norm.scale != nullptr) {
      ForEachPiece<Format, true>([&](int at, int col) {
        const float* x = static_cast<const float*>(input) + at;
        const float4 low = col < cols_ ? As<float4>(x) : float4{};
        const float4 high = col < cols_ ? As<float4>(x + 4) : float4{};
        const float* scale = norm.scale + min(col, cols_ - 8);
        const uint4 piece = Pack(low * As<float4>(scale), high * As<float4>(scale + 4));
        return Loaded{piece, Dot(low, low) + Dot(high, high)};
      });
    } else {
      ForEachPiece<Format, false>([&](int at, int col) {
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
  __device__ void ForEachPiece(Load load) {
    constexpr int kPieces = Format::kPieces;
    constexpr int kAtOnce = kNormed ? 2 : 4;
    const int runs = RunsOf(cols_);
    const int place = Lane() / (4 * kPieces) * 4 * kPieces + Lane() % kPieces * 4 + Lane() / kPieces % 4;
    for (int base = Warp(); base < rows_ * runs; base += kAtOnce * kStreamWarps) {
      Loaded loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int run = base + i * kStreamWarps;
        const int row = rows_ == 1 ? 0 : run / runs;
        const int col = 8 * ((run - row * runs) * kWarpSize + Lane());
        if (run < rows_ * runs) loaded[i] = load(row * cols_ + col, col);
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

// One cache line of each row of a tile.
struct LinesOfTile {
  uint4 parts[2][2][kWarpSize];   // [chunk][upper, lower rows][lane]
  uint32_t scales[kTileRows][4];  // From the start of an aligned word.
};
#ifdef K_RING
constexpr int kRingDepth = K_DEPTH;
#else
constexpr int kRingDepth = 0;
#endif
constexpr size_t kRingBytes = kStreamWarps * kRingDepth * sizeof(LinesOfTile);

// The shared memory that the partial sums of a block's tiles take.
__host__ __device__ constexpr size_t PartialBytes(int tiles, int tokens) {
  return kRingBytes + (tiles + kStreamWarps) * tokens * kTileRows * sizeof(float);
}

// How many blocks share `tiles`: `wanted`, or a multiple if each could not hold its sums. A tile
// counts `copies` times.
inline int BlocksFor(int tiles, int wanted, int tokens, int copies = 1) {
  constexpr int kMaxPartialBytes = 28 << 10;
  const int most = (kMaxPartialBytes / (tokens * kTileRows * 4) - kStreamWarps) / copies;
  return std::min(tiles, CeilDiv(tiles, most * wanted) * wanted);
}

#ifdef K_RING
// `Tiles` maps the number of one of the block's tiles to a StreamedTile.
template <class Format, int kTokenTiles, class Tiles>
class TileStream {
 public:
  // Starts the first loads. `memory` is shared, and has StreamBytes.
  __device__ TileStream(Tiles tiles, int num_tiles, int cols, int tokens, float* memory, int ahead)
      : tiles_(tiles),
        tokens_(tokens),
        ring_(reinterpret_cast<LinesOfTile*>(memory) + Warp() * kRingDepth),
        partials_(memory + kRingBytes / sizeof(float)),
        parts_(cols / kLaneCols<Format>),
        lines_(CeilDiv(parts_, kLineParts)),
        run_(CeilDiv(num_tiles * lines_, kStreamWarps)),
        count_(min(run_, num_tiles * lines_ - Warp() * run_)),
        next_tile_(Warp() * run_ / lines_),
        next_line_(Warp() * run_ % lines_),
        unfetched_(count_) {
    if (count_ <= 0) return;
    PointAtTile();
    LoadRowScales(next_tile_);
    for (int i = 0; i < kRingDepth; ++i) Fetch(ring_[i]);
    Prefetch(min(unfetched_, ahead));
  }

  // Ends by synchronising the block.
  __device__ void Multiply(const StagedInputs& inputs) {
    int slot = 0;
    int line = Warp() * run_ % lines_;
    for (int tile = Warp() * run_ / lines_, left = count_; left > 0; ++tile, line = 0) {
      const StreamedTile source = tiles_(tile);
      const uint4* x[kTokenTiles];
#pragma unroll
      for (int j = 0; j < kTokenTiles; ++j)
        x[j] = inputs.Row(source.input_row + min(8 * j + Lane() / 4, tokens_ - 1)) + Lane() % 4;
      // Only rows of one-byte scales can start inside a word.
      const auto skew = [&](int i) { return sizeof(Scale) > 1 ? 0 : RowOf(source, i) * parts_ % 4; };
      const int2 skews = {skew(Lane() / 4), skew(Lane() / 4 + 8)};
      float4 sums[kTokenTiles] = {};
      const int end = min(line + left, lines_);
      for (left -= end - line; line < end; ++line) {
        AwaitCopies<kRingDepth - 1>();
        __syncwarp();
        if (source.weight.data != nullptr) Accumulate(ring_[slot], line, skews, x, sums);
        __syncwarp();
        Fetch(ring_[slot]);
        slot = slot + 1 == kRingDepth ? 0 : slot + 1;
      }
#pragma unroll
      for (int i = 0; i < 2 * kTokenTiles; ++i) {
        const int token = i / 2 * 8 + Lane() % 4 * 2 + i % 2;
        if (token >= tokens_) continue;
        float* at = partials_ + ((tile + Warp()) * tokens_ + token) * kTileRows + Lane() / 4;
        at[0] = (i % 2 ? sums[i / 2].y : sums[i / 2].x) * row_scales_.x;
        at[8] = (i % 2 ? sums[i / 2].w : sums[i / 2].z) * row_scales_.y;
      }
      if (left > 0) LoadRowScales(tile + 1);
    }
    __syncthreads();
  }

  __device__ float Sum(int tile, int token, int row) const {
    float sum = 0;
    for (int warp = tile * lines_ / run_; warp * run_ < (tile + 1) * lines_; ++warp)
      sum += partials_[((tile + warp) * tokens_ + token) * kTileRows + row];
    return sum;
  }

 private:
  using Scale = typename Format::Scale;
  static constexpr int kLineParts = 8;  // Lanes' parts in a cache line, which is two chunks.

  __device__ static int RowOf(const StreamedTile& tile, int i) {
    return min(RowOfTile(tile.weight, tile.tile, i, tile.gated), tile.weight.rows - 1);
  }

  __device__ void LoadRowScales(int number) {
    const StreamedTile tile = tiles_(number);
    row_scales_ = {};
    if (tile.weight.data == nullptr) return;
    row_scales_ = {Format::RowScale(tile.weight, RowOf(tile, Lane() / 4)),
                   Format::RowScale(tile.weight, RowOf(tile, Lane() / 4 + 8))};
  }

  __device__ void PointAtTile() {
    const StreamedTile tile = tiles_(next_tile_);
    upper_ = nullptr;
    if (tile.weight.data == nullptr) return;
    upper_ = PackedRow<Format>(tile.weight, RowOf(tile, Lane() / 4)).data;
    lower_ = PackedRow<Format>(tile.weight, RowOf(tile, Lane() / 4 + 8)).data;
    scales_ = Format::ScalesOf(tile.weight, RowOf(tile, Lane() / 2));
  }

  __device__ void Fetch(LinesOfTile& to) {
    if (unfetched_ > 0) {
      if (upper_ != nullptr) FetchLines(to);
      if (--unfetched_ > 0 && ++next_line_ == lines_) {
        next_line_ = 0;
        ++next_tile_;
        PointAtTile();
      }
    }
    CommitCopies();
  }

  __device__ void FetchLines(LinesOfTile& to) const {
#pragma unroll
    for (int chunk = 0; chunk < 2; ++chunk) {
      const int part = next_line_ * kLineParts + 4 * chunk + Lane() % 4;
      CopyStreaming(SharedAddress(&to.parts[chunk][0][Lane()]), upper_ + part, part < parts_);
      CopyStreaming(SharedAddress(&to.parts[chunk][1][Lane()]), lower_ + part, part < parts_);
    }
    const uint32_t scales = SharedAddress(&to.scales[0][0]) + 8 * Lane();
    if constexpr (Format::kPieces == 4) {
      const auto* words = reinterpret_cast<const uint32_t*>(
          reinterpret_cast<uintptr_t>(scales_ + next_line_ * kLineParts) / 4 * 4) + Lane() % 2 * 2;
      const void* end = scales_ + parts_;
      CopyWordAsync(scales, words, end);
      CopyWordAsync(scales + 4, words + 1, end);
    } else if constexpr (Format::kPieces == 2) {
      if (scales_ != nullptr) CopyWordAsync(scales, scales_ + next_line_, scales_ + next_line_ + 1);
    }
  }

  // Has L2 fetch `count` more lines. Half of the lanes take a row's elements each, and the others
  // its scales.
  __device__ void Prefetch(int count) const {
    for (int number = next_tile_, first = next_line_; count > 0; ++number, count -= lines_ - first, first = 0) {
      const StreamedTile tile = tiles_(number);
      if (tile.weight.data == nullptr) continue;
      const PackedRow<Format> row(tile.weight, RowOf(tile, Lane() % kTileRows));
      const int begin = first * kLineParts;
      const int end = min((first + count) * kLineParts, parts_);
      if (Lane() < kTileRows) {
        PrefetchRange(row.data + begin, row.data + end);
      } else if (Format::kPieces == 4) {
        PrefetchRange(row.scales + begin, row.scales + end);
      }
    }
  }

  __device__ void Accumulate(const LinesOfTile& lines, int line, int2 skews,
                             const uint4* const (&x)[kTokenTiles], float4 (&sums)[kTokenTiles]) const {
#pragma unroll
    for (int chunk = 0; chunk < 2; ++chunk) {
      const auto read = [&](int half, int skew) {
        const auto* scales = reinterpret_cast<const Scale*>(lines.scales[Lane() / 4 + 8 * half]);
        const bool scaled = Format::kPieces == 4 || tiles_(0).weight.format == WeightFormat::kFp8Block;
        return PackedChunk{lines.parts[chunk][half][Lane()],
                           !scaled ? kNoScale
                                   : scales[Format::kPieces == 4 ? skew + 4 * chunk + Lane() % 4 : 0]};
      };
      const PackedChunk upper = read(0, skews.x);
      const PackedChunk lower = read(1, skews.y);
#pragma unroll
      for (int piece = 0; piece < Format::kPieces; ++piece) {
        const uint4 a = Format::Decode(upper, piece);
        const uint4 b = Format::Decode(lower, piece);
#pragma unroll
        for (int j = 0; j < kTokenTiles; ++j)
          MmaPiece(sums[j], a, b, x[j][((2 * line + chunk) * Format::kPieces + piece) * 4]);
      }
    }
  }

  Tiles tiles_;
  int tokens_;
  LinesOfTile* ring_;
  float* partials_;  // [tile + warp][token][row]
  int parts_;        // Of a row.
  int lines_;        // Of a row.
  int run_;          // The lines of each warp.
  int count_;        // Those of this one.
  float2 row_scales_;

  // What to fetch next.
  int next_tile_;
  int next_line_;
  int unfetched_;
  const uint4* upper_;
  const uint4* lower_;
  const Scale* scales_;
};
#else
// `Tiles` maps the number of one of the block's tiles to a StreamedTile.
template <class Format, int kTokenTiles, class Tiles>
class TileStream {
 public:
  // Starts the first loads, and has L2 fetch up to `ahead` more pairs of chunks for each warp.
  __device__ TileStream(Tiles tiles, int num_tiles, int cols, int tokens, float* partials, int ahead)
      : tiles_(tiles),
        tokens_(tokens),
        partials_(partials),
        parts_(cols / kLaneCols<Format>),
        pairs_(CeilDiv(parts_, kPairParts)),
        run_(CeilDiv(num_tiles * pairs_, kStreamWarps)),
        left_(min(run_, num_tiles * pairs_ - Warp() * run_)),
        tile_(Warp() * run_ / pairs_) {
    if (left_ <= 0) return;
    const int first = Warp() * run_ - tile_ * pairs_;
    const int left = left_;
    const int loaded = min(kDepth / 2, pairs_ - first);
    Start(first);
    Prefetch(first + loaded, min(left - loaded, ahead));
  }

  // Ends by synchronising the block.
  __device__ void Multiply(const StagedInputs& inputs) {
    while (begin_ < end_ || left_ > 0) {
      float4 sums[kTokenTiles] = {};
      const int input_row = tiles_(tile_).input_row;
      if (present_) Accumulate(inputs, input_row, sums);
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
  static constexpr int kDepth = K_DEPTH;  // Chunks in flight.
  static constexpr int kPairParts = 8;    // Lanes' parts in two chunks, which fill a cache line.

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
    present_ = tile.weight.data != nullptr;
    scales_ = {};
    if (!present_) return;
    const int2 rows = {RowOf(tile, Lane() / 4), RowOf(tile, Lane() / 4 + 8)};
    rows_[0] = {tile.weight, rows.x};
    rows_[1] = {tile.weight, rows.y};
#pragma unroll
    for (int i = 0; i < kDepth; ++i) Fetch(i, begin_);
    scales_ = {Format::RowScale(tile.weight, rows.x), Format::RowScale(tile.weight, rows.y)};
  }

  // Half of the lanes take a row's elements each, and the others its scales.
  __device__ void Prefetch(int first, int count) const {
    for (int number = tile_; count > 0; ++number, count -= pairs_ - first, first = 0) {
      const StreamedTile tile = tiles_(number);
      if (tile.weight.data == nullptr) continue;
      const PackedRow<Format> row(tile.weight, RowOf(tile, Lane() % kTileRows));
      const int begin = first * kPairParts;
      const int end = min((first + count) * kPairParts, parts_);
      if (Lane() < kTileRows) {
        PrefetchRange(row.data + begin, row.data + end);
      } else if (Format::kPieces == 4) {
        PrefetchRange(row.scales + begin, row.scales + end);
      }
    }
  }

  __device__ void Fetch(int i, int base) {
    const int part = base + 4 * i + Lane() % 4;
    upper_[i] = part < end_ ? rows_[0].Load(part) : PackedChunk{};
    lower_[i] = part < end_ ? rows_[1].Load(part) : PackedChunk{};
  }

  __device__ void Accumulate(const StagedInputs& inputs, int input_row, float4 (&sums)[kTokenTiles]) {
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
  bool present_;
  float2 scales_;
  PackedRow<Format> rows_[2];
  PackedChunk upper_[kDepth];
  PackedChunk lower_[kDepth];
};
#endif

}  // namespace sluice::cuda
