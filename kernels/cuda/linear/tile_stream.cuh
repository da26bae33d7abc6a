// The product of a few tokens with a weight, which is bound by reading the weight.
//
// A block has some tiles of 16 rows. Its warps share their chunks, laid end to end, in equal runs,
// and stream them from global memory straight into tensor-core operands, with the tokens as the
// product's columns. A block fills a multiprocessor: on an H100, half-size blocks that let the next
// kernel start beside them were 10 to 20% slower, as two of a kind often landed together.
//
// What runs before the first load and after the last one is bound by latency, at 5 ns an
// instruction. So it has no integer division, and waits for no load that it could have begun
// before.
#pragma once

#include <algorithm>

#include "kernels/cuda/linear/staged_inputs.cuh"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {

constexpr int kTileRows = 16;
// Half a warp finishes a tile.
constexpr int kHalfWarps = kStreamThreads / kTileRows;

// The shared memory that the partial sums of a block's tiles take.
__host__ __device__ constexpr size_t PartialBytes(int tiles, int tokens) {
  return (tiles + kStreamWarps) * tokens * kTileRows * sizeof(float);
}

__host__ __device__ constexpr int MostTiles(int tokens) {
  constexpr int kMaxPartialBytes = 28 << 10;
  return kMaxPartialBytes / (tokens * kTileRows * 4) - kStreamWarps;
}

// How blocks share tiles. Each has `size` of them, except the last.
struct TileShares {
  // For `wanted` blocks, or a multiple if each could not hold its sums. A tile counts `copies`
  // times.
  static TileShares Of(int tiles, int wanted, int tokens, int copies = 1) {
    const int most = MostTiles(tokens) / copies;
    return {tiles, CeilDiv(tiles, CeilDiv(tiles, most * wanted) * wanted)};
  }

  int blocks() const { return CeilDiv(tiles, size); }
  __device__ int SizeOf(int block) const { return min(size, tiles - block * size); }

  int tiles;
  int size;
};

// A lane's part of one row's chunk, on its way from memory. What Open gives has the pieces.
template <class Format>
class StreamedChunk {
 public:
  static constexpr int kRegisters = 5;

  __device__ void Load(const Weight& weight, int row, unsigned part) {
    packed_ = PackedRow<Format>(weight, row).Load(weight, part);
  }
  __device__ const StreamedChunk& Open(unsigned /*part*/) const { return *this; }
  __device__ uint4 Piece(int piece) const { return Format::Decode(packed_, piece); }

 private:
  PackedChunk packed_;
};

// The kDepth at which a stream's chunks fill so many registers.
template <class Format>
__host__ __device__ constexpr int DepthFor(int registers) {
  return registers / (2 * StreamedChunk<Format>::kRegisters);
}

// `Tiles` is a cursor over the block's tiles:
//   Seek(tile), and Advance(next), which goes to the next tile or stays;
//   weight(), whose data may be null if kMayBeAbsent. The tile's sums are then undefined;
//   row(i), the weight's row for this lane's upper or lower one;
//   InputRowOf(tile), the staged row of a tile's first token.
// There are up to kTokens tokens, and a warp has kDepth chunks in flight.
template <class Format, int kTokens, int kDepth, class Tiles>
class TileStream {
 public:
  // Where the partial sums of a row are.
  struct Parts {
    int first;
    int count;
  };

  __device__ TileStream(Tiles tiles, int num_tiles, int cols, int tokens, float* partials)
      : tiles_(tiles),
        tokens_(kTokens == 1 ? 1 : tokens),
        partials_(partials),
        parts_(static_cast<unsigned>(cols) / kLaneCols<Format>),
        chunks_((parts_ + 3) >> 2),
        run_(static_cast<unsigned>(num_tiles * chunks_ + kStreamWarps - 1) / kStreamWarps),
        count_(min(run_, num_tiles * chunks_ - warp_ * run_)),
        tile_(warp_ * run_ / Divisor(chunks_)),
        chunk_(warp_ * run_ - tile_ * chunks_),
        next_chunk_(chunk_) {}

  // Starts the first loads.
  __device__ void Begin() {
    tiles_.Seek(tile_);
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (i >= count_) break;
      Fetch(i);
    }
  }

  // Whether those are all of the block's loads.
  __device__ bool is_short() const { return run_ <= kDepth; }

  // Ends by synchronising the block.
  __device__ void Multiply(const StagedInputs& inputs) {
    float4 sums[kTokenTiles] = {};
#pragma unroll 1
    for (int left = count_; left > 0; left -= kDepth) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (i >= left) break;
        Accumulate(i, inputs, sums);
        if (i + kDepth < left) Fetch(i);
        if (++chunk_ == chunks_ || i + 1 == left) EndTile(sums);
      }
    }
    __syncthreads();
  }

  __device__ Parts PartsOf(int tile, int token, int row) const {
    const Divisor by_run(run_);
    const int warp = tile * chunks_ / by_run;
    Parts parts{((tile + warp) * tokens_ + token) * kTileRows + row,
                ((tile + 1) * chunks_ - 1) / by_run - warp + 1};
    ComputeNow(parts.first);
    ComputeNow(parts.count);
    return parts;
  }

  // Divided by RowScale.
  __device__ float Sum(Parts parts) const {
    constexpr int kAtOnce = 8;
    const int stride = tokens_ * kTileRows;
    float4 sums = {};
#pragma unroll 1
    for (; parts.count > 0; parts.count -= kAtOnce, parts.first += kAtOnce * stride) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (i < parts.count) (&sums.x)[i % 4] += partials_[parts.first + i * stride];
      }
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
  }

 private:
  static constexpr int kTokenTiles = CeilDiv(kTokens, 8);

  __device__ void Fetch(int i) {
    // Past a row's end the inputs are zeros, so any of its parts will do.
    const int part = min(4 * next_chunk_ + Lane() % 4, parts_ - 1);
    const Weight weight = tiles_.weight();
    if (!Tiles::kMayBeAbsent || weight.data != nullptr) {
      upper_[i].Load(weight, tiles_.row(0), part);
      lower_[i].Load(weight, tiles_.row(1), part);
    }
    const bool ends = ++next_chunk_ == chunks_;
    next_chunk_ = ends ? 0 : next_chunk_;
    tiles_.Advance(ends);
  }

  __device__ void Accumulate(int i, const StagedInputs& inputs, float4 (&sums)[kTokenTiles]) const {
    const int input_row = tiles_.InputRowOf(tile_);
    const auto upper_part = upper_[i].Open(4 * chunk_ + Lane() % 4);
    const auto lower_part = lower_[i].Open(4 * chunk_ + Lane() % 4);
#pragma unroll
    for (int piece = 0; piece < Format::kPieces; ++piece) {
      const uint4 upper = upper_part.Piece(piece);
      const uint4 lower = lower_part.Piece(piece);
#pragma unroll
      for (int j = 0; j < kTokenTiles; ++j) {
        const int token = kTokens == 1 ? 0 : min(8 * j + Lane() / 4, tokens_ - 1);
        const uint4* x = inputs.Row(input_row + token) + Lane() % 4;
        MmaPiece(sums[j], upper, lower, x[4 * (chunk_ * Format::kPieces + piece)]);
      }
    }
  }

  __device__ void EndTile(float4 (&sums)[kTokenTiles]) {
    const int first_token = Lane() % 4 * 2;
    float* at = partials_ + ((tile_ + warp_) * tokens_ + first_token) * kTileRows + Lane() / 4;
#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j) {
      float* even = at + 8 * j * kTileRows;
      float* odd = even + kTileRows;
      if (8 * j + first_token < tokens_) even[0] = sums[j].x, even[8] = sums[j].z;
      if (8 * j + first_token + 1 < tokens_) odd[0] = sums[j].y, odd[8] = sums[j].w;
      sums[j] = {};
    }
    chunk_ = 0;
    ++tile_;
  }

  int warp_ = UniformWarp();
  Tiles tiles_;  // At the next fetch.
  int tokens_;
  float* partials_;  // [tile + warp][token][row]
  int parts_;        // Of a row.
  int chunks_;       // Likewise.
  int run_;          // The chunks of each warp.
  int count_;        // Those of this one.
  int tile_;         // To multiply next.
  int chunk_;
  int next_chunk_;  // To fetch.
  StreamedChunk<Format> upper_[kDepth];
  StreamedChunk<Format> lower_[kDepth];
};

// What turns a row's sum into its result. Making one only starts its loads.
template <class Format>
struct RowTerms {
  __device__ static RowTerms Of(const Weight& weight, const float* biases, int row) {
    return {StoredRowScale<Format>(weight, row), biases != nullptr ? LoadEarly(biases + row) : 0};
  }
  __device__ float Apply(float sum) const { return fmaf(sum, Format::kUnit * scale, bias); }

  float scale;
  float bias;
};

// Consecutive tiles of one weight. A gated tile has eight gate rows, then their up rows.
struct TileRange {
  // Outputs of a tile.
  __device__ int width() const { return gated ? 8 : kTileRows; }
  // From a tile's upper eight rows to its lower ones.
  __device__ int gap() const { return gated ? weight.rows >> 1 : 8; }

  Weight weight;
  int first;
  int size;
  bool gated;
};

// A range's whole product. Making one starts its loads.
template <class Format, int kTokens, int kDepth = 4>
class RangeProduct {
 public:
  __device__ RangeProduct(const TileRange& range, const float* biases, int tokens, float* partials)
      : range_(range),
        biases_(biases),
        tokens_(kTokens == 1 ? 1 : tokens),
        stream_({range}, range.size, range.weight.cols, tokens, partials) {
    stream_.Begin();
    Prepare(threadIdx.x / kTileRows);
  }

  __device__ bool is_short() const { return stream_.is_short(); }

  // Calls write(token, col, y, up) for each output. `up` is for a gated range, whose y is the gate.
  template <class Write>
  __device__ void Finish(const StagedInputs& inputs, const RmsNorm& norm, Write write) {
    // Half a warp takes one tile of one token at a time, and both halves go round together.
    const int total = range_.size * tokens_;
    const int first = 2 * UniformWarp();
    const auto inverse_rms = [&] {
      return norm.scale != nullptr ? inputs.InverseRms(token_, norm) : 1;
    };
    float inverse = first < total ? inverse_rms() : 0;
    ComputeNow(inverse);
    stream_.Multiply(inputs);
#pragma unroll 1
    for (int at = first; at < total;) {
      const float y = terms_.Apply(stream_.Sum(parts_) * inverse);
      const float up = __shfl_xor_sync(kAllLanes, y, 8);
      if (col_ >= 0) write(token_, col_, y, up);
      if ((at += kHalfWarps) >= total) break;
      Prepare(at + Lane() / kTileRows);
      if (kTokens > 1) inverse = inverse_rms();
    }
  }

 private:
  struct Cursor {
    static constexpr bool kMayBeAbsent = false;

    __device__ void Seek(int tile) { upper = (range.first + tile) * range.width() + Lane() / 4; }
    __device__ void Advance(bool next) { upper += next ? range.width() : 0; }
    __device__ const Weight& weight() const { return range.weight; }
    __device__ int row(int i) const { return min(upper + i * range.gap(), range.weight.rows - 1); }
    __device__ int InputRowOf(int) const { return 0; }

    const TileRange& range;
    int upper;
  };
  using Stream = TileStream<Format, kTokens, kDepth, Cursor>;

  // Tiles are innermost, so that later rounds find their terms in the cache.
  __device__ void Prepare(int number) {
    const int clamped = min(number, range_.size * tokens_ - 1);
    token_ = kTokens == 1 ? 0 : clamped / Divisor(range_.size);
    const int tile = clamped - token_ * range_.size;
    const int i = threadIdx.x % kTileRows;
    const int start = (range_.first + tile) * range_.width();
    const int row = start + i % 8 + i / 8 * range_.gap();
    terms_ = RowTerms<Format>::Of(range_.weight, biases_, min(row, range_.weight.rows - 1));
    parts_ = stream_.PartsOf(tile, token_, i);
    const bool writes =
        number == clamped && i < range_.width() && start + i < range_.weight.rows >> range_.gated;
    col_ = writes ? start + i : -1;
    ComputeNow(col_);
  }

  const TileRange& range_;
  const float* biases_;
  int tokens_;
  Stream stream_;

  // The thread's next output.
  int token_;
  int col_;  // Or -1 if it writes none.
  Stream::Parts parts_;
  RowTerms<Format> terms_;
};

}  // namespace sluice::cuda
