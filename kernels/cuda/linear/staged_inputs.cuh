#pragma once

#include "kernels/cuda/linear/formats.cuh"

namespace sluice::cuda {

// Of a block that streams a weight: see tile_stream.cuh.
constexpr int kStreamWarps = 16;
constexpr int kStreamThreads = kStreamWarps * kWarpSize;

// Rows of BF16 inputs in shared memory, in the order in which lanes read them, and padded with
// zeros. Dividing by the root of the mean square commutes with the product, so a norm leaves that
// for the end and needs no second pass.
class StagedInputs {
 public:
  static constexpr size_t kMaxBytes = 70 << 10;

  __host__ __device__ static size_t Bytes(int rows, int cols) {
    return rows * (StrideOf(cols) * sizeof(uint4) + SquaresOf(cols) * sizeof(float));
  }

  __device__ StagedInputs(uint4* memory, int rows, int cols, int warps = kStreamWarps)
      : pieces_(memory), rows_(rows), cols_(cols), warps_(warps) {}

  // The input is FP32 with a norm, and else BF16. Its rows are `input_rows`, or the first ones. The
  // caller synchronises the block.
  template <class Format, bool kOneRow = false>
  __device__ void Fill(const void* input, const RmsNorm& norm, const int* input_rows = nullptr) {
    if (norm.scale != nullptr) {
      ForEachPiece<Format, kOneRow>(input_rows, [&](int at, int col) {
        const float* x = static_cast<const float*>(input) + at;
        const float4 low = col < cols_ ? As<float4>(x) : float4{};
        const float4 high = col < cols_ ? As<float4>(x + 4) : float4{};
        const float* scale = norm.scale + min(col, cols_ - 8);
        return Unnormed{low, high, As<float4>(scale), As<float4>(scale + 4)};
      });
    } else {
      ForEachPiece<Format, kOneRow>(input_rows, [&](int at, int col) {
        return col < cols_ ? As<uint4>(static_cast<const Bf16*>(input) + at) : uint4{};
      });
    }
  }

  // The same for BF16 whose pieces are arranged already, with row_of(row) as the input's row. The
  // caller commits the copies.
  template <class Format>
  __device__ void StartCopies(const Bf16* input, auto row_of) {
    const int runs = RunsOf(cols_);
    for (int run = warp_; run < rows_ * runs; run += warps_) {
      const int row = run / Divisor(runs);
      const int col = 8 * ((run - row * runs) * kWarpSize + Lane());
      CopyAsync(SharedAddress(pieces_ + run * kWarpSize + 4 * row + PlaceInRun<Format>()),
                input + row_of(row) * cols_ + min(col, cols_ - 8), col < cols_);
    }
  }

  __device__ const uint4* Row(int row) const { return pieces_ + row * StrideOf(cols_); }

  // Where other things may follow.
  __device__ float* end() const { return Squares(rows_); }

  __device__ float InverseRms(int row, const RmsNorm& norm) const {
    float total = 0;
#pragma unroll 1
    for (int i = 0; i < SquaresOf(cols_); i += 4) {
      const float4 four = As<float4>(Squares(row) + i);
      total += (four.x + four.y) + (four.z + four.w);
    }
    return rsqrtf(total * Reciprocal(cols_) + norm.epsilon);
  }

 private:
  struct Unnormed {
    float4 low;
    float4 high;
    float4 low_scale;
    float4 high_scale;
  };

  __device__ static uint4 PieceOf(uint4 piece) { return piece; }
  __device__ static uint4 PieceOf(const Unnormed& x) {
    return Pack(x.low * x.low_scale, x.high * x.high_scale);
  }

  // A warp fills a run of 256 columns at a time.
  __host__ __device__ static int RunsOf(int cols) { return (cols + 255) >> 8; }
  // One for each run, and zeros up to a multiple of four.
  __host__ __device__ static int SquaresOf(int cols) { return (RunsOf(cols) + 3) & ~3; }
  // Two rows' reads of 64 bytes fall in different banks.
  __host__ __device__ static int StrideOf(int cols) { return RunsOf(cols) * kWarpSize + 4; }
  __device__ float* Squares(int row) const {
    return reinterpret_cast<float*>(pieces_ + rows_ * StrideOf(cols_)) + row * SquaresOf(cols_);
  }

  // Of the lane's piece.
  template <class Format>
  __device__ static int PlaceInRun() {
    constexpr int kPieces = Format::kPieces;
    return Lane() / (4 * kPieces) * 4 * kPieces + Lane() % kPieces * 4 + Lane() / kPieces % 4;
  }

  template <class Format, bool kOneRow, class Load>
  __device__ void ForEachPiece(const int* input_rows, Load load) {
    using Loaded = decltype(load(0, 0));
    constexpr bool kNormed = std::is_same_v<Loaded, Unnormed>;
    constexpr int kAtOnce = kNormed ? 2 : 4;
    const int runs = RunsOf(cols_);
    const auto row_of = [&, by_runs = Divisor(runs)](int run) {
      return kOneRow ? 0 : run / by_runs;
    };
    const int place = PlaceInRun<Format>();
#pragma unroll 1
    for (int base = warp_; base < rows_ * runs; base += kAtOnce * warps_) {
      Loaded loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int run = base + i * warps_;
        if (run >= rows_ * runs) break;
        const int row = row_of(run);
        const int col = 8 * ((run - row * runs) * kWarpSize + Lane());
        loaded[i] = load((input_rows != nullptr ? input_rows[row] : row) * cols_ + col, col);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int run = base + i * warps_;
        if (run >= rows_ * runs) break;
        const int row = row_of(run);
        pieces_[run * kWarpSize + 4 * row + place] = Format::Arrange(PieceOf(loaded[i]));
        if constexpr (kNormed) {
          const Unnormed& x = loaded[i];
          const float squares = WarpSum(Dot(x.low, x.low) + Dot(x.high, x.high));
          const int first = run - row * runs;
          if (Lane() < (first == runs - 1 ? SquaresOf(cols_) - first : 1))
            Squares(row)[first + Lane()] = Lane() == 0 ? squares : 0;
        }
      }
    }
  }

  uint4* pieces_;
  int rows_;
  int cols_;
  int warps_;
  int warp_ = UniformWarp();
};

}  // namespace sluice::cuda
