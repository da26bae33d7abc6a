// AttentionOp for spans of several tokens, which is bound by the tensor cores.
//
// One kernel prepares the heads and fills the cache. In the second, a block takes a tile of query
// rows that share a KV head, and walks the context with an online softmax. A row is one head of one
// token, with a token's heads side by side, so that even a short span fills its tiles.

#include "kernels/cuda/attention.cuh"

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
  const HeadRotation<kDim> rotation(op, position);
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

// Each size takes 64 kB of shared memory at most, and all the registers that a thread can have.
template <int kDim>
struct Tiling {
  static constexpr int kRowTiles = kDim <= 128 ? 2 : 1;  // Of 16 rows, for each warp.
  static constexpr int kRows = kWarps * kRowTiles * 16;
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
  __device__ void Soften(Scores& scores, float scale) {
#pragma unroll
    for (int m = 0; m < T::kRowTiles; ++m) {
      float2 best = {-INFINITY, -INFINITY};
#pragma unroll
      for (const float4& s : scores[m]) {
        best = {fmaxf(best.x, fmaxf(s.x, s.y)), fmaxf(best.y, fmaxf(s.z, s.w))};
      }
      best = {fmaxf(top[m].x, WarpMax<4>(best.x) * scale),
              fmaxf(top[m].y, WarpMax<4>(best.y) * scale)};
      const float2 shrink = {Exp2(top[m].x - best.x), Exp2(top[m].y - best.y)};
      top[m] = best;
      weight[m] = {weight[m].x * shrink.x, weight[m].y * shrink.y};
#pragma unroll
      for (float4& s : scores[m]) {
        s = {Exp2(s.x * scale - best.x), Exp2(s.y * scale - best.x), Exp2(s.z * scale - best.y),
             Exp2(s.w * scale - best.y)};
        weight[m] = {weight[m].x + s.x + s.y, weight[m].y + s.z + s.w};
      }
#pragma unroll
      for (float4& sum : sums[m]) sum = sum * float4{shrink.x, shrink.x, shrink.y, shrink.y};
    }
  }

  __device__ void Accumulate(const Scores& weights, uint32_t values) {
#pragma unroll
    for (int k = 0; k < T::kKeys / 16; ++k) {
      uint4 p[T::kRowTiles];
#pragma unroll
      for (int m = 0; m < T::kRowTiles; ++m) {
        p[m] = Pack(weights[m][2 * k], weights[m][2 * k + 1]);
      }
#pragma unroll
      for (int n = 0; n < kDim / 16; ++n) {
        const uint4 value = LoadMatricesTransposed(T::At(values, Lane() % 16, 2 * n + Lane() / 16) +
                                                   k * 16 * T::kRowBytes);
#pragma unroll
        for (int m = 0; m < T::kRowTiles; ++m) {
          Mma(sums[m][2 * n], p[m], value.x, value.y);
          Mma(sums[m][2 * n + 1], p[m], value.z, value.w);
        }
      }
    }
  }

  float4 sums[T::kRowTiles][kDim / 8] = {};
  float2 top[T::kRowTiles];
  float2 weight[T::kRowTiles] = {};
};

template <int kDim, class Cell>
__global__ void __launch_bounds__(kThreads, 2) PrefillAttention(AttentionOp op) {
  using T = Tiling<kDim>;
  extern __shared__ uint4 shared[];
  LetNextKernelStart();
  const SequenceSpan span = op.batch.spans[op.batch.num_decodes + blockIdx.z];
  const int kv_head = blockIdx.x;
  const int group = op.num_heads / op.num_kv_heads;
  const int num_rows = span.length * group;
  // The last rows see the most keys, so they start first.
  const int first_row = (gridDim.y - 1 - blockIdx.y) * T::kRows;
  if (first_row >= num_rows) return;
  const auto position_of = [&](int row) { return span.position + min(row, num_rows - 1) / group; };
  const int first_position = position_of(first_row);
  const int last_position = position_of(first_row + T::kRows - 1);
  const int begin = FirstVisible(op, first_position);
  AwaitEarlierKernels();

  const uint32_t queries = SharedAddress(shared);
  const uint32_t keys = queries + T::kRows * T::kRowBytes;
  const uint32_t values = keys + T::kKeys * T::kRowBytes;
  const int chunk = threadIdx.x % T::kChunks;
  const int copy_row = threadIdx.x / T::kChunks;
  const bool in_head = 8 * chunk < op.head_dim;
  for (int i = copy_row; i < T::kRows; i += T::kRowsPerCopy) {
    const int row = min(first_row + i, num_rows - 1);
    CopyAsync(T::At(queries, i, chunk),
              HeadOf(op, span.first_row + row / group, kv_head * group + row % group) + 8 * chunk,
              in_head);
  }

  // Block numbers are loaded a tile ahead of the copies that need them.
  int blocks[T::kKeys / kPageTokens];
  const auto look_up = [&](int start) {
#pragma unroll
    for (int i = 0; i < T::kKeys / kPageTokens; ++i) {
      blocks[i] =
          op.batch
              .blocks[span.first_page + min(start / kPageTokens + i, last_position / kPageTokens)];
    }
  };
  const auto copy_tile = [&](uint32_t tile, int start, int first_cache_row) {
#pragma unroll
    for (int i = 0; i < T::kKeys; i += T::kRowsPerCopy) {
      const int position = start + i + copy_row;
      const Cell* from = KeysOf<Cell>(op, blocks[i / kPageTokens], kv_head) +
                         (first_cache_row + i % kPageTokens + copy_row) * op.head_dim + 8 * chunk;
      CopyCells(T::At(tile, i + copy_row, chunk), from,
                in_head && position >= begin && position <= last_position);
    }
    CommitCopies();
  };

  RowState<kDim> state;
#pragma unroll
  for (float2& top : state.top) top = {kNoScore, kNoScore};
  const int warp_row = Warp() * T::kRowTiles * 16;
  const int lane_row = first_row + warp_row + Lane() / 4;
  int start = begin / kPageTokens * kPageTokens;
  look_up(start);
  copy_tile(keys, start, 0);
  for (; start <= last_position; start += T::kKeys) {
    AwaitCopies<0>();
    __syncthreads();
    copy_tile(values, start, kPageTokens);
    look_up(start + T::kKeys);
    typename RowState<kDim>::Scores scores = {};
    state.Score(queries + warp_row * T::kRowBytes, keys, scores);

    AwaitCopies<0>();
    __syncthreads();
    if (start + T::kKeys <= last_position) copy_tile(keys, start + T::kKeys, 0);
    if (start + T::kKeys - 1 > first_position || start < FirstVisible(op, last_position)) {
#pragma unroll
      for (int m = 0; m < 2 * T::kRowTiles; ++m) {
        const int last = position_of(lane_row + 8 * m);
        const int first = FirstVisible(op, last);
#pragma unroll
        for (int n = 0; n < T::kKeys / 4; ++n) {
          const int position = start + n / 2 * 8 + Lane() % 4 * 2 + n % 2;
          if (position < first || position > last)
            (&scores[m / 2][n / 2].x)[m % 2 * 2 + n % 2] = -INFINITY;
        }
      }
    }
    state.Soften(scores, op.scale * kLog2E);
    state.Accumulate(scores, values);
  }

#pragma unroll
  for (int m = 0; m < 2 * T::kRowTiles; ++m) {
    const int row = lane_row + 8 * m;
    const float weight = WarpSum<4>(m % 2 ? state.weight[m / 2].y : state.weight[m / 2].x);
    if (row >= num_rows) continue;
    const int token = span.first_row + row / group;
    const int head = kv_head * group + row % group;
    const float top = m % 2 ? state.top[m / 2].y : state.top[m / 2].x;
    const float inverse = 1 / (weight + Exp2(SinkOf(op, head) - top));
#pragma unroll
    for (int n = 0; n < kDim / 8; ++n) {
      const float4 y = state.sums[m / 2][n] * inverse;
      if (8 * n >= op.head_dim) continue;
      const int col = 8 * n + Lane() % 4 * 2;
      const float4 pair = Gated(op, m % 2 ? float4{y.z, y.w} : float4{y.x, y.y},
                                {LoadGates<uint32_t>(op, token, head, col), 0});
      StorePair(OutputOf(op, token, head) + col, pair.x, pair.y);
    }
  }
}

}  // namespace

void RunPrefillAttention(const Queue& queue, const AttentionOp& op) {
  const Batch& batch = op.batch;
  WithHeadType(op, [&]<int kDim, class Cell>() {
    using T = Tiling<kDim>;
    Launch(queue, PrepareHeads<kDim, Cell>, {batch.num_tokens - batch.num_decodes, kThreads}, op);
    const int tiles = CeilDiv(batch.max_length * (op.num_heads / op.num_kv_heads), T::kRows);
    const dim3 blocks(op.num_kv_heads, tiles, batch.num_spans - batch.num_decodes);
    Launch(queue, PrefillAttention<kDim, Cell>, {blocks, kThreads, T::kSharedBytes}, op);
  });
}

}  // namespace sluice::cuda
