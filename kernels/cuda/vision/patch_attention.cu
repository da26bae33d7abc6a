// PatchAttentionOp, which is bound by the tensor cores.
//
// One kernel rotates the queries and keys in place. In the second, a block takes a tile of one
// head's queries past all keys with an online softmax, as a prefill does. It reads them from `qkv`.

#include "kernels/cuda/attention/prefill_attention.cuh"
#include "kernels/cuda/ops.h"

namespace sluice::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRowTiles = 2;  // Of 16 queries, for each warp.
constexpr int kQueries = kWarps * kRowTiles * 16;
constexpr int kKeys = 64;

// A block takes one patch, and a thread two adjacent elements and the two that they rotate with.
__global__ void __launch_bounds__(kThreads) RotatePatches(PatchAttentionOp op) {
  __shared__ float cosines[PatchAttentionOp::kMaxHeadDim / 2];
  __shared__ float sines[PatchAttentionOp::kMaxHeadDim / 2];
  BeginKernel();
  const int half = op.head_dim / 2;
  if (const int i = threadIdx.x; i < half)
    sincosf(op.Angle(op.grid.PlaceOf(blockIdx.x), i), &sines[i], &cosines[i]);
  __syncthreads();
  for (int at = 2 * threadIdx.x; at < 2 * op.num_heads * half; at += 2 * kThreads) {
    const int i = at % half;
    Bf16* low = TokenRow(op.qkv, blockIdx.x) + at / half * op.head_dim + i;
    const float2 x = Unpack(As<uint32_t>(low));
    const float2 y = Unpack(As<uint32_t>(low + half));
    StorePair(low, x.x * cosines[i] - y.x * sines[i], x.y * cosines[i + 1] - y.y * sines[i + 1]);
    StorePair(low + half, y.x * cosines[i] + x.x * sines[i],
              y.y * cosines[i + 1] + x.y * sines[i + 1]);
  }
}

// Heads in shared memory, padded with zeros to kDim.
template <int kDim>
struct HeadTile {
  static constexpr int kChunks = kDim / 8;  // Of 16 bytes, in a row.
  // An odd number of chunks, so that a column of eight lies in eight different banks.
  static constexpr int kRowBytes = (kChunks + 1) * 16;
  static constexpr int kSharedBytes = (kQueries + 2 * kKeys) * kRowBytes;

  __device__ uint32_t At(int row, int chunk) const { return start + row * kRowBytes + chunk * 16; }

  // Starts copying kRows patches from `first` on. Those past the last are zeros.
  template <int kRows>
  __device__ void Fetch(const PatchAttentionOp& op, int head, int first) const {
    static_assert(kRows * kChunks % kThreads == 0);
#pragma unroll
    for (int round = 0; round < kRows * kChunks / kThreads; ++round) {
      const int at = round * kThreads + threadIdx.x;
      const int row = at / kChunks;
      const int chunk = at % kChunks;
      const bool valid = first + row < op.qkv.rows && 8 * chunk < op.head_dim;
      const Bf16* from = TokenRow(op.qkv, valid ? first + row : 0) + head * op.head_dim;
      CopyAsync(At(row, chunk), valid ? from + 8 * chunk : from, valid);
    }
    CommitCopies();
  }

  uint32_t start;
};

using Scores = float4[kRowTiles][kKeys / 8];

template <int kDim>
__device__ void Score(HeadTile<kDim> queries, HeadTile<kDim> keys, Scores& scores) {
  const int lane = Lane();
#pragma unroll
  for (int k = 0; k < kDim / 16; ++k) {
    uint4 q[kRowTiles];
#pragma unroll
    for (int m = 0; m < kRowTiles; ++m)
      q[m] = LoadMatrices(queries.At((Warp() * kRowTiles + m) * 16 + lane % 16, 2 * k + lane / 16));
#pragma unroll
    for (int n = 0; n < kKeys / 16; ++n) {
      const uint4 key =
          LoadMatrices(keys.At(n * 16 + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
#pragma unroll
      for (int m = 0; m < kRowTiles; ++m) {
        Mma(scores[m][2 * n], q[m], key.x, key.y);
        Mma(scores[m][2 * n + 1], q[m], key.z, key.w);
      }
    }
  }
}

// Hides all keys but the first `count`. See Mma for which ones a lane has.
__device__ void Mask(int count, Scores& scores) {
#pragma unroll
  for (int m = 0; m < kRowTiles; ++m) {
#pragma unroll
    for (int n = 0; n < kKeys / 8; ++n) {
      const int key = 8 * n + Lane() % 4 * 2;
      if (key >= count) scores[m][n].x = scores[m][n].z = -INFINITY;
      if (key + 1 >= count) scores[m][n].y = scores[m][n].w = -INFINITY;
    }
  }
}

template <int kDim>
__device__ void Accumulate(const Scores& weights, HeadTile<kDim> values,
                           float4 (&sums)[kRowTiles][kDim / 8]) {
#pragma unroll
  for (int k = 0; k < kKeys / 16; ++k) {
    uint4 p[kRowTiles];
#pragma unroll
    for (int m = 0; m < kRowTiles; ++m) p[m] = Pack(weights[m][2 * k], weights[m][2 * k + 1]);
#pragma unroll
    for (int n = 0; n < kDim / 16; ++n) {
      const uint4 value =
          LoadMatricesTransposed(values.At(k * 16 + Lane() % 16, 2 * n + Lane() / 16));
#pragma unroll
      for (int m = 0; m < kRowTiles; ++m) {
        Mma(sums[m][2 * n], p[m], value.x, value.y);
        Mma(sums[m][2 * n + 1], p[m], value.z, value.w);
      }
    }
  }
}

// The grid is [tile][head], so that the blocks which run together share their keys in L2.
template <int kDim>
__global__ void __launch_bounds__(kThreads, 2) AttendPatches(PatchAttentionOp op) {
  using Tile = HeadTile<kDim>;
  extern __shared__ uint4 shared[];
  BeginKernel();
  const Tile queries{SharedAddress(shared)};
  const Tile keys{queries.At(kQueries, 0)};
  const Tile values{keys.At(kKeys, 0)};
  const int head = blockIdx.y;
  const int first_query = blockIdx.x * kQueries;
  const int patches = op.qkv.rows;
  queries.template Fetch<kQueries>(op, head, first_query);
  keys.template Fetch<kKeys>(op, op.num_heads + head, 0);

  float4 sums[kRowTiles][kDim / 8] = {};
  RowSoftmax softmax[kRowTiles];
  for (int start = 0; start < patches; start += kKeys) {
    AwaitCopies<0>();
    __syncthreads();
    values.template Fetch<kKeys>(op, 2 * op.num_heads + head, start);
    Scores scores = {};
    Score(queries, keys, scores);

    AwaitCopies<0>();
    __syncthreads();
    if (start + kKeys < patches) keys.template Fetch<kKeys>(op, op.num_heads + head, start + kKeys);
    if (start + kKeys > patches) Mask(patches - start, scores);
#pragma unroll
    for (int m = 0; m < kRowTiles; ++m) {
      const float4 shrink = softmax[m].UpdateSoftmax(scores[m], op.scale * kLog2E);
#pragma unroll
      for (float4& sum : sums[m]) sum = sum * shrink;
    }
    Accumulate(scores, values, sums);
  }

#pragma unroll
  for (int m = 0; m < 2 * kRowTiles; ++m) {
    const int patch = first_query + Warp() * kRowTiles * 16 + 8 * m + Lane() / 4;
    const float inverse = 1 / softmax[m / 2].Weight(m % 2);
    if (patch >= patches) continue;
    Bf16* to = TokenRow(op.output, patch) + head * op.head_dim + Lane() % 4 * 2;
#pragma unroll
    for (int n = 0; n < kDim / 8; ++n) {
      const float4 y = sums[m / 2][n] * inverse;
      if (8 * n < op.head_dim) StorePair(to + 8 * n, m % 2 ? y.z : y.x, m % 2 ? y.w : y.y);
    }
  }
}

template <int kDim>
void LaunchAttention(const Queue& queue, const PatchAttentionOp& op) {
  const dim3 blocks(CeilDiv(op.qkv.rows, kQueries), op.num_heads);
  Launch(queue, AttendPatches<kDim>, {blocks, kThreads, HeadTile<kDim>::kSharedBytes}, op);
}

}  // namespace

void Run(const Queue& queue, const PatchAttentionOp& op, Scratch) {
  if (op.frequencies != nullptr) Launch(queue, RotatePatches, {op.qkv.rows, kThreads}, op);
  if (op.head_dim <= 64) return LaunchAttention<64>(queue, op);
  if (op.head_dim <= 80) return LaunchAttention<80>(queue, op);
  LaunchAttention<PatchAttentionOp::kMaxHeadDim>(queue, op);
}

}  // namespace sluice::cuda
