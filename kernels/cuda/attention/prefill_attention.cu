// AttentionOp for spans of several tokens, which is bound by the tensor cores.
//
// One kernel prepares the heads and fills the cache. In the second, a block walks the context of a
// tile of query rows with an online softmax. Hopper has a second kernel of its own.

#include "kernels/cuda/attention/prefill_attention.cuh"

namespace sluice::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

// A block takes one token.
template <int kDim, class Cell>
__global__ void __launch_bounds__(kThreads) PrepareHeads(AttentionOp op) {
  LetNextKernelStart();
  const int row = op.batch.num_decodes + blockIdx.x;
  const SequenceSpan span = op.batch.spans[op.batch.span_of_row[row]];
  const int position = span.position + row - span.first_row;
  const int block = op.batch.blocks[span.first_page + position / kPageTokens];
  const HeadRotation<kDim> rotation(op, span, row);
  const auto query_norm = rotation.Load(op.query_norm);
  const auto key_norm = rotation.Load(op.key_norm);
  AwaitEarlierKernels();
  constexpr int kAtOnce = 4;
  for (int first = Warp(); first < op.num_heads; first += kAtOnce * kWarps) {
    typename HeadRotation<kDim>::Head heads[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int head = first + i * kWarps;
      if (head < op.num_heads) heads[i] = rotation.Load(HeadOf(op, row, head));
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int head = first + i * kWarps;
      if (head < op.num_heads) rotation.Apply(heads[i], query_norm, HeadOf(op, row, head));
    }
  }
  for (int head = Warp(); head < op.num_kv_heads; head += kWarps) {
    KeyAndValue<kDim> fresh;
    fresh.Load(op, rotation, row, head);
    Cell* key = KeysOf<Cell>(op, block, head) + position % kPageTokens * op.head_dim;
    fresh.Store(op, rotation, key_norm, key, key + kPageTokens * op.head_dim);
  }
}

__device__ void CopyCells(uint32_t to, const Bf16* from, bool valid) { CopyAsync(to, from, valid); }
__device__ void CopyCells(uint32_t to, const E4M3* from, bool valid) {
  As<uint4>(__cvta_shared_to_generic(to)) = LoadCells(from, valid);
}

// Each size takes 96 kB of shared memory at most, and all the registers that a thread can have. The
// warps that share a wide head's rows each compute all of their scores.
template <int kDim>
struct Tiling {
  static constexpr int kThreads = cuda::kThreads;
  static constexpr int kResident = 2;
  static constexpr int kColumns = kDim;
  static constexpr int kRowTiles = kDim <= 128 ? 2 : 1;  // Of 16 rows, for each warp.
  static constexpr int kRows = kWarps / kWarpsPerHead<kDim> * kRowTiles * 16;
  static constexpr int kWarpColumns = kDim / kWarpsPerHead<kDim>;
  static constexpr int kKeys = kDim <= 128 ? 64 : 32;
  static constexpr int kRowBytes = kDim * sizeof(Bf16);
  static constexpr int kSharedBytes = (kRows + 2 * kKeys) * kRowBytes;
  static constexpr int kChunks = kDim / 8;  // Of 16 bytes, in a row.
  static constexpr int kRowsPerCopy = kThreads / kChunks;

  // Chunks are permuted within a row, so that a column of eight lies in eight different banks.
  __device__ static uint32_t At(uint32_t tile, int row, int chunk) {
    return tile + row * kRowBytes + (chunk ^ (row & 7)) * 16;
  }
};

// The running softmax of one warp's rows. A lane has two rows of each tile: see Mma.
template <int kDim>
struct RowState {
  using T = Tiling<kDim>;
  using Scores = float4[T::kRowTiles][T::kKeys / 8];

  __device__ static void Score(uint32_t queries, uint32_t keys, Scores& scores) {
    const int lane = Lane();
#pragma unroll
    for (int k = 0; k < kDim / 16; ++k) {
      uint4 q[T::kRowTiles];
#pragma unroll
      for (int m = 0; m < T::kRowTiles; ++m) {
        q[m] = LoadMatrices(T::At(queries, lane % 16, 2 * k + lane / 16) + m * 16 * T::kRowBytes);
      }
#pragma unroll
      for (int n = 0; n < T::kKeys / 16; ++n) {
        const uint4 key = LoadMatrices(T::At(keys, lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2) +
                                       n * 16 * T::kRowBytes);
#pragma unroll
        for (int m = 0; m < T::kRowTiles; ++m) {
          Mma(scores[m][2 * n], q[m], key.x, key.y);
          Mma(scores[m][2 * n + 1], q[m], key.z, key.w);
        }
      }
    }
  }

  // Turns the scores into weights.
  __device__ void UpdateSoftmax(Scores& scores, float scale) {
#pragma unroll
    for (int m = 0; m < T::kRowTiles; ++m) {
      const float4 shrink = softmax[m].UpdateSoftmax(scores[m], scale);
#pragma unroll
      for (float4& sum : sums[m]) sum = sum * shrink;
    }
  }

  __device__ void Accumulate(const Scores& weights, uint32_t values, int first_col) {
#pragma unroll
    for (int k = 0; k < T::kKeys / 16; ++k) {
      uint4 p[T::kRowTiles];
#pragma unroll
      for (int m = 0; m < T::kRowTiles; ++m) {
        p[m] = Pack(weights[m][2 * k], weights[m][2 * k + 1]);
      }
#pragma unroll
      for (int n = 0; n < T::kWarpColumns / 16; ++n) {
        const uint4 value =
            LoadMatricesTransposed(T::At(values, Lane() % 16, first_col / 8 + 2 * n + Lane() / 16) +
                                   k * 16 * T::kRowBytes);
#pragma unroll
        for (int m = 0; m < T::kRowTiles; ++m) {
          Mma(sums[m][2 * n], p[m], value.x, value.y);
          Mma(sums[m][2 * n + 1], p[m], value.z, value.w);
        }
      }
    }
  }

  float4 sums[T::kRowTiles][T::kWarpColumns / 8] = {};
  RowSoftmax softmax[T::kRowTiles];
};

template <int kDim, class Cell>
__global__ void __launch_bounds__(kThreads, 2)
    PrefillAttention(AttentionOp op, PrefillPlan<Tiling<kDim>> plan) {
  using T = Tiling<kDim>;
  extern __shared__ uint4 shared[];
  LetNextKernelStart();
  const QueryTile<T> tile(op, plan);
  if (blockIdx.z >= tile.num_splits) return;
  AwaitEarlierKernels();

  const uint32_t queries = SharedAddress(shared);
  const uint32_t keys = queries + T::kRows * T::kRowBytes;
  const uint32_t values = keys + T::kKeys * T::kRowBytes;
  const int chunk = threadIdx.x % T::kChunks;
  const int copy_row = threadIdx.x / T::kChunks;
  const bool in_head = 8 * chunk < op.head_dim;
  for (int i = copy_row; i < T::kRows; i += T::kRowsPerCopy) {
    CopyAsync(T::At(queries, i, chunk), HeadOf(op, tile.Token(i), tile.Head(i)) + 8 * chunk,
              in_head);
  }

  // Block numbers are loaded a tile ahead of the copies that need them.
  int blocks[T::kKeys / kPageTokens];
  const auto look_up = [&](int start) {
#pragma unroll
    for (int i = 0; i < T::kKeys / kPageTokens; ++i)
      blocks[i] = tile.BlockAt(op, start + i * kPageTokens);
  };
  const auto copy_tile = [&](uint32_t to, int start, int first_cache_row) {
#pragma unroll
    for (int i = 0; i < T::kKeys; i += T::kRowsPerCopy) {
      const int position = start + i + copy_row;
      const Cell* from = KeysOf<Cell>(op, blocks[i / kPageTokens], blockIdx.x) +
                         (first_cache_row + i % kPageTokens + copy_row) * op.head_dim + 8 * chunk;
      CopyCells(T::At(to, i + copy_row, chunk), from,
                in_head && position >= tile.begin && position <= tile.last_position);
    }
    CommitCopies();
  };

  RowState<kDim> state;
  const int warp_row = Warp() / kWarpsPerHead<kDim> * T::kRowTiles * 16;
  const int first_col = FirstColumn<kDim>();
  const int lane_row = warp_row + Lane() / 4;
  const int end = tile.start + tile.num_steps * T::kKeys;
  look_up(tile.start);
  copy_tile(keys, tile.start, 0);
  for (int start = tile.start; start < end; start += T::kKeys) {
    AwaitCopies<0>();
    __syncthreads();
    copy_tile(values, start, kPageTokens);
    look_up(start + T::kKeys);
    typename RowState<kDim>::Scores scores = {};
    state.Score(queries + warp_row * T::kRowBytes, keys, scores);

    AwaitCopies<0>();
    __syncthreads();
    if (start + T::kKeys < end) copy_tile(keys, start + T::kKeys, 0);
    if (tile.NeedsMask(op, start)) {
#pragma unroll
      for (int m = 0; m < T::kRowTiles; ++m) tile.Mask(op, start, lane_row + 16 * m, scores[m]);
    }
    state.UpdateSoftmax(scores, op.scale * kLog2E);
    state.Accumulate(scores, values, first_col);
  }

#pragma unroll
  for (int m = 0; m < 2 * T::kRowTiles; ++m) {
    const int row = lane_row + 8 * m;
    const float top = state.softmax[m / 2].Top(m % 2);
    const float weight = state.softmax[m / 2].Weight(m % 2);
    if (row >= tile.num_rows) continue;
    if (tile.num_splits > 1) {
      plan.StorePartial(row, m % 2, state.sums[m / 2], top, weight, first_col);
      continue;
    }
    const int token = tile.Token(row);
    const int head = tile.Head(row);
    uint32_t gates[T::kWarpColumns / 8] = {};
#pragma unroll
    for (int n = 0; n < T::kWarpColumns / 8; ++n) {
      if (first_col + 8 * n < op.head_dim)
        gates[n] = LoadGates<uint32_t>(op, token, head, first_col + 8 * n + Lane() % 4 * 2);
    }
    const float inverse = 1 / (weight + Exp2(SinkOf(op, head) - top));
#pragma unroll
    for (int n = 0; n < T::kWarpColumns / 8; ++n) {
      const float4 y = state.sums[m / 2][n] * inverse;
      if (first_col + 8 * n >= op.head_dim) continue;
      const int col = first_col + 8 * n + Lane() % 4 * 2;
      const float4 pair = Gated(op, m % 2 ? float4{y.z, y.w} : float4{y.x, y.y}, {gates[n], 0});
      StorePair(OutputOf(op, token, head) + col, pair.x, pair.y);
    }
  }
}

}  // namespace

size_t PrefillAttentionScratchBytes(const Queue& queue, const AttentionOp& op) {
  if (TakesWarpgroups(queue, op)) return WarpgroupAttentionScratchBytes(queue, op);
  size_t bytes = 0;
  WithHeadType(
      op, [&]<int kDim, class>() { bytes = PrefillPlan<Tiling<kDim>>::ScratchBytes(queue, op); });
  return bytes;
}

void RunPrefillAttention(const Queue& queue, const AttentionOp& op, Scratch scratch) {
  const Batch& batch = op.batch;
  WithHeadType(op, [&]<int kDim, class Cell>() {
    Launch(queue, PrepareHeads<kDim, Cell>, {batch.num_tokens - batch.num_decodes, kThreads}, op);
    if (TakesWarpgroups(queue, op)) return RunWarpgroupAttention(queue, op, scratch);
    LaunchPrefill(queue, PrefillAttention<kDim, Cell>, op, scratch);
  });
}

void Run(const Queue& queue, const WriteCacheOp& op, Scratch) {
  AttentionOp keys = op.keys;
  keys.batch.num_decodes = 0;
  WithHeadType(keys, [&]<int kDim, class Cell>() {
    Launch(queue, PrepareHeads<kDim, Cell>, {keys.batch.num_tokens, kThreads}, keys);
  });
}

}  // namespace sluice::cuda
