// KDA over chunks of 32 tokens, as delta_chunk.cuh has the delta net. The running sum G of the log
// decays differs by element here, so the decays are multiplied into the rows of q and k. That
// between two tokens is split at the chunk's middle: neither factor then leaves BF16's range, as
// long as no token decays by more than exp(kLeastLogDecay).

#include "kernels/cuda/recurrent/kda_chunks.h"

#include "kernels/cuda/ops.h"
#include "kernels/cuda/recurrent/delta_scan.cuh"

namespace sluice::cuda {
namespace {

constexpr float kLeastLogDecay = -5;
constexpr int kWarps = 4;
constexpr int kWarpTokens = kChunkTokens / kWarps;
constexpr int kStages = 3;

// What all rows of the state need of a chunk.
struct ChunkKeys {
  KeyChunk from_start;                       // Times exp(G).
  Swizzled<kChunkTokens, kDeltaDim> to_end;  // k times exp(G[last] - G).
  MixingMatrices matrices;
  float decays[kDeltaDim];  // exp(G[last])
};

struct Stage {
  ChunkKeys keys;
  Swizzled<kChunkTokens, kPanelColumns> v;
};

__device__ float4 Exp(float4 x) { return {__expf(x.x), __expf(x.y), __expf(x.z), __expf(x.w)}; }

// A block takes one chunk of one head, a warp eight of its tokens, and a lane four elements. It is
// bound by memory.
__global__ void __launch_bounds__(kWarps* kWarpSize, 4)
    Prepare(const __grid_constant__ KdaOp op, ChunkKeys* chunks) {
  __shared__ KeyChunk from_middle;
  __shared__ Swizzled<kChunkTokens, kDeltaDim> to_middle;
  __shared__ alignas(16) Square products[2];
  __shared__ float4 of_warps[kWarps][kWarpSize];
  LetNextKernelStart();
  const Place place = Locate(op.batch, blockIdx.y);
  if (place.length <= 0) return;
  ChunkKeys& out = chunks[static_cast<size_t>(blockIdx.y) * op.num_heads + blockIdx.x];
  const int col = blockIdx.x * kDeltaDim + 4 * Lane();
  const float4 dt_bias = As<float4>(op.dt_bias + col);
  const float rate = expf(op.a_log[blockIdx.x]);
  AwaitEarlierKernels();

  const bool has_beta = Warp() == 0 && Lane() < place.length;
  const float beta = has_beta ? TokenRow<float>(op.betas, place.first_row + Lane())[blockIdx.x] : 0;
  uint2 q[kWarpTokens] = {};
  uint2 k[kWarpTokens] = {};
  uint2 forget[kWarpTokens] = {};
  const int first = kWarpTokens * Warp();
#pragma unroll
  for (int i = 0; i < kWarpTokens; ++i) {
    if (first + i >= place.length) continue;
    const int row = place.first_row + first + i;
    q[i] = As<uint2>(TokenRow(op.qkv, row) + col);
    k[i] = As<uint2>(TokenRow(op.qkv, row) + op.width() + col);
    forget[i] = As<uint2>(TokenRow(op.forget, row) + col);
  }
  float4 sums[kWarpTokens];  // Within the warp's tokens.
#pragma unroll
  for (int i = 0; i < kWarpTokens; ++i) {
    const float4 x = (Unpack(forget[i]) + dt_bias) * rate;
    sums[i] = float4{Sigmoid(x.x), Sigmoid(x.y), Sigmoid(x.z), Sigmoid(x.w)} *
              (first + i < place.length ? op.lower_bound : 0);
    if (i > 0) sums[i] = sums[i] + sums[i - 1];
  }
  of_warps[Warp()][Lane()] = sums[kWarpTokens - 1];
  __syncthreads();

  const auto total = [&](int warp) { return of_warps[warp][Lane()]; };
  const float4 first_half = total(0) + total(1);
  const float4 before = Warp() == 0   ? first_half * -1
                        : Warp() == 1 ? total(1) * -1
                                      : total(2) * (Warp() - 2);  // From the middle.
  const float4 over_first_half = Exp(first_half);
  const float4 over_second_half = Exp(total(2) + total(3));
  if (Warp() == 0) As<float4>(out.decays + 4 * Lane()) = over_first_half * over_second_half;
#pragma unroll
  for (int i = 0; i < kWarpTokens; ++i) {
    const auto normed = [](uint2 pairs, float size) {
      const float4 x = Unpack(pairs);
      return x * rsqrtf((WarpSum(Dot(x, x)) + KdaOp::kL2Epsilon) * size);
    };
    const auto store = [&](auto& matrix, int row, float4 x) {
      As<uint2>(&matrix(row + first + i, 4 * Lane())) = Pack(x);
    };
    const float4 since_middle = Exp(before + sums[i]);
    const float4 key = normed(k[i], 1);
    const float4 query = normed(q[i], kDeltaDim) * since_middle;
    const float4 until_middle = key * Exp((before + sums[i]) * -1);
    store(from_middle, 0, key * since_middle);
    store(from_middle, kChunkTokens, query);
    store(to_middle, 0, until_middle);
    store(out.from_start, 0, key * since_middle * over_first_half);
    store(out.from_start, kChunkTokens, query * over_first_half);
    store(out.to_end, 0, until_middle * over_second_half);
  }
  __syncthreads();
  MultiplyByKeys(from_middle, to_middle, products);
  __syncthreads();

  // Above the diagonals they may have overflowed.
  if (Warp() == 1) {
#pragma unroll 8
    for (int i = 0; i < kChunkTokens; ++i)
      out.matrices(i, kChunkTokens + Lane()) = Lane() <= i ? products[1][i][Lane()] : 0;
  }
  if (Warp() > 0) return;
  const float own = has_beta ? Sigmoid(beta) : 0;
#pragma unroll 8
  for (int i = 0; i < kChunkTokens; ++i) products[0][i][Lane()] *= __shfl_sync(kAllLanes, own, i);
  Invert(products[0], own, out.matrices);
}

// `output` starts as zeros.
__device__ void Advance(const Stage& stage, StateRows& state, OverTokens& output) {
  OverTokens recalled = {};
  Recall(state, stage.keys.from_start, recalled, output);
  OverTokens delta = {};
#pragma unroll
  for (int i = 0; i < kChunkTokens / 16; ++i) {
    const uint4 v = LoadValues(stage, i);
    MmaRows(delta,
            Pack(Unpack(uint2{v.x, v.y}) + recalled[2 * i] * -1,
                 Unpack(uint2{v.z, v.w}) + recalled[2 * i + 1] * -1),
            stage.keys.matrices, 0, 16 * i);
  }
#pragma unroll
  for (int n = 0; n < kDeltaDim / 8; ++n) state[n] = state[n] * PerToken(stage.keys.decays, n);
#pragma unroll
  for (int i = 0; i < kChunkTokens / 16; ++i) {
    const uint4 updates = Pack(delta[2 * i], delta[2 * i + 1]);
    AddToState(state, updates, stage.keys.to_end, i);
    MmaRows(output, updates, stage.keys.matrices, 0, kChunkTokens + 16 * i);
  }
}

__device__ void FetchValues(const KdaOp& op, int first_row, int length, Stage& stage) {
  const int col = threadIdx.x % 8 * 8;
  const int start = 2 * op.width() + blockIdx.y * kDeltaDim + blockIdx.x * kPanelColumns + col;
#pragma unroll
  for (int token = threadIdx.x / 8; token < kChunkTokens; token += kScanThreads / 8) {
    CopyAsync(stage.v.AddressOf(token, col),
              TokenRow(op.qkv, first_row + min(token, length - 1)) + start, token < length);
  }
}

// The grid is [panel of v][head][span].
__global__ void __launch_bounds__(kScanThreads, 2)
    Scan(const __grid_constant__ KdaOp op, const ChunkKeys* chunks) {
  extern __shared__ Stage stages[];
  BeginKernel();
  const SequenceSpan span = op.batch.spans[op.batch.num_decodes + blockIdx.z];
  StateRows state = {};
  const auto for_each_pair = [&](int block, auto body) {
    float* row = op.state(block, blockIdx.y) + (FirstStateRow() + Lane() / 4) * kDeltaDim;
#pragma unroll
    for (int n = 0; n < kDeltaDim / 8; ++n) {
      body(state[n].x, state[n].y, As<float2>(row + 8 * n + Lane() % 4 * 2));
      body(state[n].z, state[n].w, As<float2>(row + 8 * (kDeltaDim + n) + Lane() % 4 * 2));
    }
  };
  if (const int from = op.batch.segments[span.first_segment].from_state; from != kZeroState)
    for_each_pair(from, [](float& x, float& y, float2 stored) { x = stored.x, y = stored.y; });

  for (int index = span.first_segment, done = 0; done < span.length; ++index) {
    const Segment segment = op.batch.segments[index];
    const size_t first_chunk = FirstChunkOf(op.batch, index);
    const auto fetch = [&](int i) {
      if (const int skipped = i * kChunkTokens; skipped < segment.length) {
        CopyToShared(stages[i % kStages].keys,
                     chunks[(first_chunk + i) * op.num_heads + blockIdx.y]);
        FetchValues(op, segment.first_row + skipped, segment.length - skipped, stages[i % kStages]);
      }
      CommitCopies();
    };
    __syncthreads();
    for (int i = 0; i < kStages - 1; ++i) fetch(i);
    for (int i = 0; i * kChunkTokens < segment.length; ++i) {
      AwaitCopies<kStages - 2>();
      __syncthreads();
      fetch(i + kStages - 1);
      OverTokens output = {};
      Advance(stages[i % kStages], state, output);
      StoreOutputs(op.output, blockIdx.y, kDeltaDim, output, segment.first_row + i * kChunkTokens,
                   segment.length - i * kChunkTokens);
    }
    for_each_pair(segment.to_state, [](float x, float y, float2& stored) { stored = {x, y}; });
    done += segment.length;
  }
}

}  // namespace

bool TakesChunks(const KdaOp& op) {
  return op.batch.max_length > KdaOp::kLongestExactSpan && op.head_dim == kDeltaDim &&
         op.lower_bound >= kLeastLogDecay && op.lower_bound <= 0;
}

size_t ScratchBytes(const Queue&, const KdaOp& op) {
  const size_t chunks = op.batch.num_tokens / kChunkTokens + op.batch.num_segments;
  return TakesChunks(op) ? chunks * op.num_heads * sizeof(ChunkKeys) : 0;
}

void RunChunkedKda(const Queue& queue, const KdaOp& op, Scratch scratch) {
  ChunkKeys* chunks = scratch.Take<ChunkKeys>(0);
  Launch(queue, Prepare, {dim3(op.num_heads, CountChunks(op.batch)), kWarps * kWarpSize}, op,
         chunks);
  const dim3 blocks(kDeltaDim / kPanelColumns, op.num_heads,
                    op.batch.num_spans - op.batch.num_decodes);
  Launch(queue, Scan, {blocks, kScanThreads, kStages * sizeof(Stage)}, op, chunks);
}

}  // namespace sluice::cuda
