// LatentAttentionOp. Each token sees rows of its own, so the heads are the products' rows: a block
// takes 32 heads of one token through tiles of 32 rows, and is bound by shared memory. Its warps
// share a tile's scores, and then the columns of the output. Few tokens have their tiles dealt
// among several blocks, whose sums a second kernel merges.

#include <algorithm>

#include "kernels/cuda/attention/rotation.cuh"
#include "kernels/cuda/attention/warpgroup_latent.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {
namespace {

constexpr int kHeads = 32;
constexpr int kTile = 32;
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpCols = LatentAttentionOp::kMaxValueDim / kWarps;
constexpr int kMostSplits = 64;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr float kLog2E = 1.442695041F;

// Of an online softmax, in powers of two.
struct Mass {
  float best = -1e30F;
  float total = 0;
};

// What a block leaves of one head.
struct Partial {
  float sums[LatentAttentionOp::kMaxValueDim];
  Mass mass;
};

// Rows are padded so that eight of them lie in different banks.
__host__ __device__ int StrideOf(const LatentAttentionOp& op) {
  return sizeof(Bf16) * (op.tokens.cols + 8);
}

struct Shared {
  alignas(16) float scores[kHeads][kTile + 4];
  alignas(16) uint16_t weights[kHeads][kTile + 8];
  float factors[kHeads];
  Mass masses[kHeads];
  Rotation rotation;
};

// What turns a head's sums into its output.
__device__ float FinalFactor(const LatentAttentionOp& op, int head, Mass mass) {
  if (op.sinks != nullptr) mass.total += Exp2(op.sinks[head] * kLog2E - mass.best);
  return mass.total == 0 ? 0 : 1 / mass.total;
}

__device__ void WriteOutput(const LatentAttentionOp& op, const Rotation& rotation, int row,
                            int head, int col, float2 sums, float factor) {
  As<uint32_t>(TokenRow(op.output, row) + head * op.value_dim + col) =
      Pack(rotation.Apply(op.rope, {sums.x * factor, sums.y * factor}, op.value_dim - col, -1));
}

class Block {
 public:
  __device__ Block(const LatentAttentionOp& op, Shared& shared, std::byte* rows)
      : op_(op), shared_(shared), queries_(rows), tile_(SharedAddress(rows) + kHeads * stride_) {}

  // A warp takes four heads.
  __device__ void LoadQueries() {
    constexpr int kOwn = kHeads / kWarps;
    constexpr int kPairs = LatentAttentionOp::kMaxCols / (2 * kWarpSize);
    uint32_t pairs[kOwn][kPairs];
#pragma unroll
    for (int i = 0; i < kOwn * kPairs; ++i) {
      const int head = first_head_ + kOwn * Warp() + i / kPairs;
      const int col = 2 * (i % kPairs * kWarpSize + Lane());
      pairs[i / kPairs][i % kPairs] =
          head < op_.num_heads && col < cols_
              ? As<uint32_t>(TokenRow(op_.queries, blockIdx.x) + head * cols_ + col)
              : 0;
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      float squares = 0;
#pragma unroll
      for (int j = 0; j < kPairs; ++j) {
        const float2 x = Unpack(pairs[i][j]);
        const int col = 2 * (j * kWarpSize + Lane());
        squares += x.x * x.x + x.y * x.y;
        if (col < cols_)
          As<uint32_t>(queries_ + (kOwn * Warp() + i) * stride_ + sizeof(Bf16) * col) =
              Pack(shared_.rotation.Apply(op_.rope, x, cols_ - col));
      }
      // The norm commutes with all that follows, so it scales the scores.
      const float inverse = op_.norms_queries ? rsqrtf(WarpSum(squares) / cols_ + op_.epsilon) : 1;
      if (Lane() / 8 == i) scale_ = op_.scale * kLog2E * inverse;
    }
  }

  // Each lane has the tile's row of its number, or null.
  __device__ void BeginTile(const Bf16* own_row) {
    present_ = __ballot_sync(kAllLanes, own_row != nullptr);
#pragma unroll
    for (int i = 0; i < kTile / kWarps; ++i) {
      const int number = kTile / kWarps * Warp() + i;
      const auto* row = reinterpret_cast<const uint4*>(
          __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(own_row), number));
      for (int piece = Lane(); 8 * piece < cols_; piece += kWarpSize)
        CopyAsync(tile_ + number * stride_ + sizeof(uint4) * piece,
                  row != nullptr ? row + piece : op_.queries.data, row != nullptr);
    }
    CommitCopies();
  }

  __device__ void TakeTile() {
    AwaitCopies<0>();
    __syncthreads();
    Score();
    __syncthreads();
    Weigh();
    __syncthreads();
    AddValues();
    __syncthreads();
  }

  __device__ void Finish(Partial* partials) {
    mass_.total = WarpSum<8>(mass_.total);
    if (Lane() % 8 == 0) shared_.masses[threadIdx.x / 8] = mass_;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own = 8 * i + Lane() / 4;
      const int head = first_head_ + own;
      if (head >= op_.num_heads) break;
      const Mass mass = shared_.masses[own];
      const float factor = FinalFactor(op_, head, mass);
      Partial* partial = partials + (blockIdx.x * op_.num_heads + head) * gridDim.z + blockIdx.z;
      if (gridDim.z > 1 && Warp() == 0 && Lane() % 4 == 0) partial->mass = mass;
#pragma unroll
      for (int j = 0; j < kWarpCols / 8; ++j) {
        const int col = kWarpCols * Warp() + 8 * j + Lane() % 4 * 2;
        if (col >= op_.value_dim) break;
        const float4 both = sums_[i / 2][j];
        const float2 sums = i % 2 == 0 ? float2{both.x, both.y} : float2{both.z, both.w};
        if (gridDim.z > 1) {
          As<float2>(partial->sums + col) = sums;
        } else {
          WriteOutput(op_, shared_.rotation, blockIdx.x, head, col, sums, factor);
        }
      }
    }
  }

 private:
  // A warp takes 16 heads by 8 rows.
  __device__ void Score() const {
    const int head = Warp() / 4 * 16;
    const int row = Warp() % 4 * 8;
    const uint32_t queries =
        SharedAddress(queries_) + (head + Lane() % 16) * stride_ + Lane() / 16 * 16;
    const uint32_t keys = tile_ + (row + Lane() % 8) * stride_ + Lane() / 8 * 16;
    float4 sums[2] = {};
#pragma unroll 4
    for (int byte = 0; byte < 2 * cols_; byte += 64) {
      const uint4 key = LoadMatrices(keys + byte);
      Mma(sums[0], LoadMatrices(queries + byte), key.x, key.y);
      Mma(sums[1], LoadMatrices(queries + byte + 32), key.z, key.w);
    }
    const float4 sum = sums[0] + sums[1];
    As<float2>(&shared_.scores[head + Lane() / 4][row + Lane() % 4 * 2]) = {sum.x, sum.y};
    As<float2>(&shared_.scores[head + Lane() / 4 + 8][row + Lane() % 4 * 2]) = {sum.z, sum.w};
  }

  // Eight lanes take a head.
  __device__ void Weigh() {
    const int head = threadIdx.x / 8;
    const int first = Lane() % 8 * 4;
    float4 x = As<float4>(&shared_.scores[head][first]) * scale_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((present_ >> (first + i) & 1) == 0) (&x.x)[i] = -INFINITY;
    }
    const float best = fmaxf(mass_.best, WarpMax<8>(fmaxf(fmaxf(x.x, x.y), fmaxf(x.z, x.w))));
    const float factor = Exp2(mass_.best - best);
    x = {Exp2(x.x - best), Exp2(x.y - best), Exp2(x.z - best), Exp2(x.w - best)};
    mass_ = {best, mass_.total * factor + (x.x + x.y) + (x.z + x.w)};
    As<uint2>(&shared_.weights[head][first]) = Pack(x);
    if (first == 0) shared_.factors[head] = factor;
  }

  __device__ void AddValues() {
    uint4 weights[2][2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float upper = shared_.factors[16 * i + Lane() / 4];
      const float lower = shared_.factors[16 * i + Lane() / 4 + 8];
#pragma unroll
      for (int j = 0; j < kWarpCols / 8; ++j)
        sums_[i][j] = sums_[i][j] * float4{upper, upper, lower, lower};
#pragma unroll
      for (int k = 0; k < 2; ++k)
        weights[i][k] = LoadMatrices(
            SharedAddress(&shared_.weights[16 * i + Lane() % 16][16 * k + Lane() / 16 * 8]));
    }
#pragma unroll
    for (int j = 0; j < kWarpCols / 8; j += 2) {
      const int col = kWarpCols * Warp() + 8 * j;
      if (col >= op_.value_dim) break;
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const uint4 values = LoadMatricesTransposed(tile_ + (16 * k + Lane() % 16) * stride_ +
                                                    sizeof(Bf16) * (col + Lane() / 16 * 8));
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          Mma(sums_[i][j], weights[i][k], values.x, values.y);
          Mma(sums_[i][j + 1], weights[i][k], values.z, values.w);
        }
      }
    }
  }

  const LatentAttentionOp& op_;
  Shared& shared_;
  int cols_ = op_.tokens.cols;
  int stride_ = StrideOf(op_);
  int first_head_ = blockIdx.y * kHeads;
  std::byte* queries_;
  uint32_t tile_;
  unsigned present_;  // A bit for each row of the tile.
  float scale_;       // These two are of the head that the thread weighs.
  Mass mass_;
  float4 sums_[2][kWarpCols / 8] = {};
};

__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    Attend(const __grid_constant__ LatentAttentionOp op, Partial* partials) {
  extern __shared__ __align__(16) std::byte rows[];
  __shared__ Shared shared;
  LetNextKernelStart();
  const SeenRows seen(op, blockIdx.x);
  shared.rotation.Fill(op.rope, seen.position());
  __syncthreads();
  AwaitEarlierKernels();
  int first = blockIdx.z * kTile;
  if (first >= seen.size() && blockIdx.z > 0) return;
  Block block(op, shared, rows);
  block.BeginTile(seen.At<Bf16>(first + Lane()));
  block.LoadQueries();
  while (true) {
    first += gridDim.z * kTile;
    const Bf16* next = seen.At<Bf16>(first + Lane());
    block.TakeTile();
    if (first >= seen.size()) break;
    block.BeginTile(next);
  }
  block.Finish(partials);
}

// A block takes one head of one token.
__global__ void __launch_bounds__(kThreads)
    Merge(const __grid_constant__ LatentAttentionOp op, const Partial* partials, int splits) {
  __shared__ Rotation rotation;
  __shared__ Mass masses[kMostSplits];
  LetNextKernelStart();
  const SeenRows seen(op, blockIdx.x);
  const int used = min(max(CeilDiv(seen.size(), kTile), 1), splits);
  rotation.Fill(op.rope, seen.position());
  partials += (blockIdx.x * op.num_heads + blockIdx.y) * splits;
  AwaitEarlierKernels();
  if (threadIdx.x < used) masses[threadIdx.x] = partials[threadIdx.x].mass;
  __syncthreads();
  const int col = 2 * threadIdx.x;
  if (col >= op.value_dim) return;
  Mass mass;
  for (int i = 0; i < used; ++i) mass.best = fmaxf(mass.best, masses[i].best);
  float2 sums = {};
#pragma unroll 8
  for (int i = 0; i < used; ++i) {
    const float factor = Exp2(masses[i].best - mass.best);
    const float2 part = As<float2>(partials[i].sums + col);
    mass.total += factor * masses[i].total;
    sums = {fmaf(factor, part.x, sums.x), fmaf(factor, part.y, sums.y)};
  }
  WriteOutput(op, rotation, blockIdx.x, blockIdx.y, col, sums, FinalFactor(op, blockIdx.y, mass));
}

int MostSplitBlocks(const Queue& queue) {
  return kBlocksPerMultiprocessor * queue.num_multiprocessors;
}

}  // namespace

size_t ScratchBytes(const Queue& queue, const LatentAttentionOp&) {
  return sizeof(Partial) * kHeads * MostSplitBlocks(queue);
}

void Run(const Queue& queue, const LatentAttentionOp& op, Scratch scratch) {
  if (TakesWarpgroups(queue, op)) return RunWithWarpgroups(queue, op);
  const int tokens = op.batch.num_tokens;
  const int groups = CeilDiv(op.num_heads, kHeads);
  const int splits = std::clamp(MostSplitBlocks(queue) / (tokens * groups), 1, kMostSplits);
  auto* partials = scratch.Take<Partial>(0);
  const size_t shared_bytes = (kHeads + kTile) * StrideOf(op);
  Launch(queue, Attend, {dim3(tokens, groups, splits), kThreads, shared_bytes}, op, partials);
  if (splits > 1)
    Launch(queue, Merge, {dim3(tokens, op.num_heads), kThreads}, op, partials, splits);
}

}  // namespace sluice::cuda
