// LinearOp for a batch of up to 64 tokens, which is bound by reading the weight.
//
// The weight is cut into panels of 256 rows by 256 bytes. Blocks share them, laid end to end along
// the rows' length, in equal runs, so every multiprocessor streams as much whatever the shape. A
// warp takes its rows of a panel from global memory straight into tensor-core operands, a panel
// ahead. The tokens come through shared memory. A second kernel adds the blocks' partial sums in a
// fixed order.

#include <algorithm>

#include "kernels/cuda/linear/formats.cuh"
#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/linear/linear_result.cuh"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {
namespace {

constexpr int kPanelRows = 256;
constexpr int kPanelChunks = 4;
constexpr int kRowThreads = 256;
// The product leaves some registers, for the small kernels after it to start early.
constexpr int kFinishThreads = 128;

template <class Format>
constexpr int kPanelCols = kPanelChunks * kChunkCols<Format>;
// Of a token's row in shared memory, in pieces. Two rows' reads of 64 bytes fall in different
// banks.
template <class Format>
constexpr int kInputStride = kPanelCols<Format> / 8 + 4;

int PanelCols(WeightFormat format) { return kPanelChunks * 64 * 8 / InfoOf(format).element_bits; }
bool IsArranged(WeightFormat format) { return InfoOf(format).element_bits == 4; }

// One op's share of the grid.
struct Product {
  Product() = default;
  Product(const LinearOp& whole, int most_blocks, Scratch& scratch)
      : op(whole), length(CeilDiv(op.weight.cols, PanelCols(op.weight.format))) {
    const int bands = CeilDiv(op.weight.rows, kPanelRows);
    panels = bands * length;
    run = CeilDiv(panels, most_blocks);
    blocks = CeilDiv(panels, run);
    const size_t tokens = op.input.rows;
    partials = scratch.Take<float>((most_blocks + bands) * tokens * kPanelRows);
  }

  // Of a band of rows, from one of the blocks that have some of it: [token][row].
  __device__ float* PartialOf(int block, int band) const {
    return partials + static_cast<size_t>(block + band) * op.input.rows * kPanelRows;
  }

  LinearOp op;
  int length = 0;  // Of a band, in panels.
  int panels = 0;
  int run = 0;
  int blocks = 0;
  float* partials = nullptr;
  const Bf16* input = nullptr;  // With its norm's scale, and each piece arranged for the format.
};

struct Products {
  Product large;
  Product small;                 // In BF16. It may have no blocks.
  float* inverse_rms = nullptr;  // Of each token, if there is a norm.
};

// A block takes a token. Dividing by the root of the mean square is left to the end.
template <class Format>
__global__ void __launch_bounds__(kRowThreads)
    Prepare(const __grid_constant__ Products all, Bf16* arranged, Bf16* plain) {
  const LinearOp& op = all.large.op;
  LetNextKernelStart();
  if (blockIdx.x == 0 && op.norm.scale != nullptr) PrefetchFloats(op.norm.scale, op.input.cols);
  AwaitEarlierKernels();
  const size_t start = static_cast<size_t>(blockIdx.x) * op.input.cols;
  float squares = 0;
#pragma unroll 3
  for (int col = 8 * threadIdx.x; col < op.input.cols; col += 8 * kRowThreads) {
    uint4 piece;
    if (op.norm.scale != nullptr) {
      const float4* x = &As<float4>(static_cast<const float*>(op.input.data) + start + col);
      const float4* scale = &As<float4>(op.norm.scale + col);
      squares += Dot(x[0], x[0]) + Dot(x[1], x[1]);
      piece = Pack(x[0] * scale[0], x[1] * scale[1]);
    } else {
      piece = As<uint4>(static_cast<const Bf16*>(op.input.data) + start + col);
    }
    As<uint4>(arranged + start + col) = Format::Arrange(piece);
    if (plain != nullptr) As<uint4>(plain + start + col) = piece;
  }
  if (op.norm.scale == nullptr) return;
  const float inverse = rsqrtf(BlockSum(squares) / op.input.cols + op.norm.epsilon);
  if (threadIdx.x == 0) all.inverse_rms[blockIdx.x] = inverse;
}

// A warp has kTiles tiles of 16 rows, and 8 * kTokenTiles tokens at most.
template <class Format, int kTiles, int kTokenTiles>
class PanelStream {
 public:
  static constexpr int kThreads = kPanelRows / (16 * kTiles) * kWarpSize;
  static constexpr int kStagePieces = 8 * kTokenTiles * kInputStride<Format>;

  __device__ PanelStream(const Product& product, int block)
      : product_(product),
        block_(block),
        left_(min(product.run, product.panels - block * product.run)),
        band_(block * product.run / Divisor(product.length)),
        along_(block * product.run - band_ * product.length) {}

  __device__ void Run(uint4* stages) {
    PointAt(band_);
#pragma unroll
    for (int chunk = 0; chunk < kPanelChunks; ++chunk) Fetch(along_, chunk);
    AwaitEarlierKernels();
    LetNextKernelStart();
    CopyInputs(stages, along_);
    for (int turn = 0; left_ > 0; turn ^= 1) {
      const bool ends_band = along_ + 1 == product_.length;
      const int next = ends_band ? 0 : along_ + 1;
      const bool more = --left_ > 0;
      AwaitCopies<0>();
      __syncthreads();
      if (more) CopyInputs(stages + (turn ^ 1) * kStagePieces, next);
      if (ends_band) PointAt(band_ + 1);
#pragma unroll
      for (int chunk = 0; chunk < kPanelChunks; ++chunk) {
        Multiply(stages + turn * kStagePieces, chunk);
        if (more) Fetch(next, chunk);
      }
      if (ends_band || !more) Store(band_++);
      along_ = next;
    }
  }

 private:
  __device__ int RowInBand(int i) const { return Warp() * 16 * kTiles + 8 * i + Lane() / 4; }

  __device__ void PointAt(int band) {
    const Weight& weight = product_.op.weight;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i)
      rows_[i] = {weight, min(band * kPanelRows + RowInBand(i), weight.rows - 1)};
    // Many loads of one row would queue at one slice of L2.
    has_rows_ = band * kPanelRows + Warp() * 16 * kTiles < weight.rows;
  }

  // Past a row's end the inputs are zeros, so any of its parts will do.
  __device__ void Fetch(int along, int chunk) {
    const Weight& weight = product_.op.weight;
    const int part =
        min(4 * (along * kPanelChunks + chunk) + Lane() % 4, weight.cols / kLaneCols<Format> - 1);
#pragma unroll
    for (int i = 0; i < 2 * kTiles && has_rows_; ++i)
      chunks_[chunk][i] = rows_[i].Load(weight, part);
  }

  __device__ void CopyInputs(uint4* stage, int along) const {
    constexpr int kPieces = Format::kPieces;
    constexpr int kRowPieces = kPanelCols<Format> / 8;
    const Activations& input = product_.op.input;
    const int piece = threadIdx.x % kRowPieces;
    const int place =
        piece / (4 * kPieces) * 4 * kPieces + piece % kPieces * 4 + piece / kPieces % 4;
    const int col = along * kPanelCols<Format> + 8 * piece;
    const Bf16* from = product_.input + min(col, input.cols - 8);
#pragma unroll
    for (int i = 0; i < CeilDiv(8 * kTokenTiles * kRowPieces, kThreads); ++i) {
      if (const int token = i * (kThreads / kRowPieces) + threadIdx.x / kRowPieces;
          token < input.rows)
        CopyAsync(SharedAddress(stage + token * kInputStride<Format> + place),
                  from + token * input.cols, col < input.cols);
    }
    CommitCopies();
  }

  // What a token that is not there makes of stale memory stays in its own sums.
  __device__ void Multiply(const uint4* stage, int chunk) {
    const uint4* inputs = stage + Lane() / 4 * kInputStride<Format> + Lane() % 4;
#pragma unroll
    for (int piece = 0; piece < Format::kPieces; ++piece) {
      uint4 decoded[2 * kTiles];
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) decoded[i] = Format::Decode(chunks_[chunk][i], piece);
#pragma unroll
      for (int j = 0; j < kTokenTiles; ++j) {
        const uint4 x =
            inputs[8 * j * kInputStride<Format> + 4 * (chunk * Format::kPieces + piece)];
#pragma unroll
        for (int i = 0; i < kTiles; ++i)
          MmaPiece(sums_[i][j], decoded[2 * i], decoded[2 * i + 1], x);
      }
    }
  }

  __device__ void Store(int band) {
    float* partial = product_.PartialOf(block_, band) + RowInBand(0);
#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j) {
      const int token = 8 * j + Lane() % 4 * 2;
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        float* even = partial + token * kPanelRows + 16 * i;
        float* odd = even + kPanelRows;
        const float4 sums = sums_[i][j];
        if (token < product_.op.input.rows) even[0] = sums.x, even[8] = sums.z;
        if (token + 1 < product_.op.input.rows) odd[0] = sums.y, odd[8] = sums.w;
        sums_[i][j] = {};
      }
    }
  }

  const Product& product_;
  int block_;
  int left_;  // Panels.
  int band_;
  int along_;
  bool has_rows_;
  PackedRow<Format> rows_[2 * kTiles];
  PackedChunk chunks_[kPanelChunks][2 * kTiles] = {};
  float4 sums_[kTiles][kTokenTiles] = {};
};

template <class Format, int kTiles, int kTokenTiles>
__global__ void __maxnreg__(kTiles == 1 ? 104 : 216)
    MultiplyPanels(const __grid_constant__ Products all) {
  extern __shared__ uint4 shared[];
  if (const int block = blockIdx.x; block < all.large.blocks) {
    PanelStream<Format, kTiles, kTokenTiles>(all.large, block).Run(shared);
  } else {
    PanelStream<Bf16Format, kTiles, kTokenTiles>(all.small, block - all.large.blocks).Run(shared);
  }
}

// Four rows of one token, with their terms.
template <class Format>
class RowSums {
 public:
  __device__ RowSums(const Product& product, int token, int row) {
    const LinearOp& op = product.op;
    const int band = row / kPanelRows;
    const Divisor by_run(product.run);
    const int first = band * product.length / by_run;
    count_ = ((band + 1) * product.length - 1) / by_run - first + 1;
    partials_ = product.PartialOf(first, band) + token * kPanelRows + row % kPanelRows;
    stride_ = op.input.rows * kPanelRows;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own = min(row + i, op.weight.rows - 1);
      (&scales_.x)[i] = StoredRowScale<Format>(op.weight, own);
      (&biases_.x)[i] = op.bias != nullptr ? LoadEarly(op.bias + own) : 0;
    }
  }

  __device__ float4 Total(float inverse_rms) const {
    constexpr int kAtOnce = 8;
    float4 total = {};
#pragma unroll 1
    for (int base = 0; base < count_; base += kAtOnce) {
      float4 parts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        parts[i] = base + i < count_ ? As<float4>(partials_ + (base + i) * stride_) : float4{};
#pragma unroll
      for (const float4& part : parts) total = total + part;
    }
    return total * inverse_rms * (scales_ * Format::kUnit) + biases_;
  }

 private:
  const float* partials_;
  int count_;
  int stride_;
  float4 scales_;
  float4 biases_;
};

template <class Format>
__device__ void FinishFour(const Product& product, const float* inverse_rms, int col) {
  const LinearOp& op = product.op;
  const int token = blockIdx.y;
  const bool gated = op.result == LinearOp::Result::kGated;
  const int row = col < op.output.cols ? col : 0;
  const RowSums<Format> rows(product, token, row);
  const RowSums<Format> ups(product, token, gated ? op.output.cols + row : row);
  AwaitEarlierKernels();
  const float inverse = inverse_rms != nullptr ? inverse_rms[token] : 1;
  const float4 y = rows.Total(inverse);
  const float4 up = gated ? ups.Total(inverse) : float4{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (col + i < op.output.cols) WriteResult(op, token, col + i, (&y.x)[i], (&up.x)[i]);
  }
}

// A thread takes four outputs of one token.
template <class Format>
__global__ void __launch_bounds__(kFinishThreads, 8)
    Finish(const __grid_constant__ Products all, int large_blocks) {
  LetNextKernelStart();
  if (const int block = blockIdx.x; block < large_blocks) {
    FinishFour<Format>(all.large, all.inverse_rms, 4 * (block * kFinishThreads + threadIdx.x));
  } else {
    FinishFour<Bf16Format>(all.small, all.inverse_rms,
                           4 * ((block - large_blocks) * kFinishThreads + threadIdx.x));
  }
}

struct Buffers {
  Buffers(const Queue& queue, const LinearOp& op, const LinearOp* beside, Scratch& scratch) {
    const int processors = queue.num_multiprocessors;
    if (beside != nullptr) {
      // A panel takes about as long, however few rows it has.
      const auto panels = [](const Weight& weight) {
        return CeilDiv(weight.rows, kPanelRows) * CeilDiv(weight.cols, PanelCols(weight.format));
      };
      all.small = {
          *beside,
          CeilDiv(processors * panels(beside->weight), panels(beside->weight) + panels(op.weight)),
          scratch};
    }
    all.large = {op, std::max(processors - all.small.blocks, 1), scratch};
    const size_t size = static_cast<size_t>(op.input.rows) * op.input.cols;
    arranged = scratch.Take<Bf16>(size);
    plain = scratch.Take<Bf16>(size);
    float* inverse_rms = scratch.Take<float>(op.input.rows);
    if (op.norm.scale != nullptr) all.inverse_rms = inverse_rms;
  }

  Products all;
  Bf16* arranged;
  Bf16* plain;
};

template <class Format, int kTiles, int kTokenTiles>
void LaunchPanels(const Queue& queue, const Products& all) {
  using Stream = PanelStream<Format, kTiles, kTokenTiles>;
  const int blocks = all.large.blocks + all.small.blocks;
  Launch(queue, MultiplyPanels<Format, kTiles, kTokenTiles>,
         {blocks, Stream::kThreads, 2 * Stream::kStagePieces * sizeof(uint4)}, all);
}

}  // namespace

// Hopper's tiled product takes over sooner.
bool IsBatch(const Queue& queue, const LinearOp& op) {
  const bool halves = queue.warpgroup_mma && IsQuantised(op.weight.format);
  return op.input.rows <= kMaxBatchTokens >> (IsArranged(op.weight.format) + halves) &&
         !IsGgufFormat(op.weight.format) &&
         (op.result != LinearOp::Result::kGated || op.output.cols % 4 == 0);
}

size_t BatchLinearScratchBytes(const Queue& queue, const LinearOp& op, const LinearOp* beside) {
  Scratch scratch;
  [[maybe_unused]] const Buffers buffers(queue, op, beside, scratch);
  return scratch.used();
}

void RunBatchLinear(const Queue& queue, const LinearOp& op, const LinearOp* beside,
                    Scratch scratch) {
  Buffers buffers(queue, op, beside, scratch);
  Products& all = buffers.all;
  const int tokens = op.input.rows;
  const bool arranges = IsArranged(op.weight.format);
  const bool prepares = arranges || op.norm.scale != nullptr;
  all.large.input = prepares ? buffers.arranged : static_cast<const Bf16*>(op.input.data);
  all.small.input = arranges ? buffers.plain : all.large.input;
  WithFormat(op.weight.format, [&]<class Format>(Format) {
    if (prepares)
      Launch(queue, Prepare<Format>, {tokens, kRowThreads}, all, buffers.arranged,
             arranges && beside != nullptr ? buffers.plain : nullptr);
    if (tokens <= 8) {
      LaunchPanels<Format, 1, 1>(queue, all);
    } else if (tokens <= 16) {
      LaunchPanels<Format, 1, 2>(queue, all);
    } else if (tokens <= 32) {
      LaunchPanels<Format, 1, 4>(queue, all);
    } else if constexpr (Format::kPieces <= 2) {
      LaunchPanels<Format, 2, 8>(queue, all);
    }
    const auto blocks_of = [](const LinearOp* one) {
      return one != nullptr ? CeilDiv(one->output.cols, 4 * kFinishThreads) : 0;
    };
    Launch(queue, Finish<Format>,
           {dim3(blocks_of(&op) + blocks_of(beside), tokens), kFinishThreads}, all, blocks_of(&op));
  });
}

}  // namespace sluice::cuda
