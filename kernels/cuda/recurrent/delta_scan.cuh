// What both forms of the scan share. The scan is the part of the chunked delta net that carries the
// state.
//
// Rows of the state do not mix, so a warp takes 16 of them through a whole span, in tensor-core
// accumulators. Every matrix here is therefore transposed, with the tokens as its columns. It is
// bound by the latency of one chunk after another. The grid is [panel of v][value head][span].
#pragma once

#include "kernels/cuda/recurrent/delta_chunk.cuh"

namespace sluice::cuda {

constexpr int kScanThreads = kPanelColumns / 16 * kWarpSize;

// The form for Hopper, and heads of kDeltaDim.
void RunWarpgroupScan(const Queue& queue, const DeltaNetOp& op, const Chunks& chunks, dim3 blocks);

template <class T>
__device__ void CopyToShared(T& to, const T& from) {
#pragma unroll
  for (int i = 0; i < sizeof(T); i += 16 * kScanThreads) {
    const int at = i + 16 * threadIdx.x;
    if (at < sizeof(T))
      CopyAsync(SharedAddress(&to) + at, reinterpret_cast<const char*>(&from) + at, true);
  }
}

// What a block needs of a chunk.
struct ScanStage {
  KeyChunk keys;
  Swizzled<kChunkTokens, kPanelColumns> v;
  Mixing mixing;
};

// Calls copy(to, from) for each part of a stage.
template <class Copy>
__device__ void FetchStage(const DeltaHead& head, const Chunks& chunks, size_t chunk,
                           ScanStage& stage, Copy copy) {
  const DeltaNetOp& op = head.op;
  const ValueChunk& values = chunks.values[chunk * op.num_value_heads + head.head];
  copy(stage.keys, chunks.keys[chunk * op.num_key_heads + head.KeyHead()]);
  copy(stage.v.panels[0], values.v.panels[blockIdx.x]);
  copy(stage.mixing, values.mixing);
}

// A warp's rows of the state, and its rows of a matrix with a column for each token.
using StateRows = float4[kDeltaDim / 8];
using OverTokens = float4[kChunkTokens / 8];

__device__ inline int FirstStateRow() { return blockIdx.x * kPanelColumns + 16 * Warp(); }

// A factor for each token, as Mma lays out the tokens 8n and up.
__device__ inline float4 PerToken(const float* factors, int n) {
  const float2 pair = As<float2>(factors + 8 * n + Lane() % 4 * 2);
  return {pair.x, pair.y, pair.x, pair.y};
}

// The warp's part of v for the tokens 16i and up, as an operand of Mma.
__device__ inline uint4 LoadValues(const auto& stage, int i) {
  return LoadMatricesTransposed(
      stage.v.AddressOf(16 * i + Lane() / 16 * 8 + Lane() % 8, 16 * Warp() + Lane() / 8 % 2 * 8));
}

// by_k += S K^T and by_q += S Q^T
__device__ inline void Recall(const StateRows& state, const KeyChunk& keys, OverTokens& by_k,
                              OverTokens& by_q) {
#pragma unroll
  for (int i = 0; i < kDeltaDim / 16; ++i) {
    const uint4 packed = Pack(state[2 * i], state[2 * i + 1]);
    MmaRows(by_k, packed, keys, 0, 16 * i);
    MmaRows(by_q, packed, keys, kChunkTokens, 16 * i);
  }
}

// S += updates * keys, over the tokens 16i and up.
__device__ void AddToState(StateRows& state, uint4 updates, const auto& keys, int i) {
#pragma unroll
  for (int n = 0; n < kDeltaDim / 16; ++n) {
    const uint4 k =
        LoadMatricesTransposed(keys.AddressOf(16 * i + Lane() % 16, 16 * n + Lane() / 16 * 8));
    Mma(state[2 * n], updates, k.x, k.y);
    Mma(state[2 * n + 1], updates, k.z, k.w);
  }
}

template <class Body>
__device__ void ForEachPair(const DeltaHead& head, int block, StateRows& state, Body body) {
  const DeltaNetOp& op = head.op;
  const int v = FirstStateRow() + Lane() / 4;
#pragma unroll
  for (int n = 0; n < kDeltaDim / 8; ++n) {
    if (8 * n >= op.key_dim) continue;
    float* stored = head.State(block) + v * op.key_dim + 8 * n + Lane() % 4 * 2;
    if (v < op.value_dim) body(state[n].x, state[n].y, As<float2>(stored));
    if (v + 8 < op.value_dim) body(state[n].z, state[n].w, As<float2>(stored + 8 * op.key_dim));
  }
}

__device__ inline void LoadState(const DeltaHead& head, int block, StateRows& state) {
  if (block == kZeroState) return;
  ForEachPair(head, block, state,
              [](float& x, float& y, float2& stored) { x = stored.x, y = stored.y; });
  const DeltaNetOp& op = head.op;
  const int v = FirstStateRow() + Lane() / 4;
#pragma unroll 1
  for (int entry = 0, length = head.LogLength(block); entry < length; ++entry) {
    const float* k = head.LogEntry(block, entry);
    const float decay = head.LogHeader(block)[1 + entry];
    const float upper = v < op.value_dim ? k[op.key_dim + v] : 0;
    const float lower = v + 8 < op.value_dim ? k[op.key_dim + v + 8] : 0;
#pragma unroll
    for (int n = 0; n < kDeltaDim / 8; ++n) {
      const float4 keys = 8 * n < op.key_dim ? PerToken(k, n) : float4{};
      state[n] = state[n] * decay + keys * float4{upper, upper, lower, lower};
    }
  }
}

// A thread loads all of its channels before it stores any, so this also works in place.
__device__ inline void StoreHistory(const DeltaHead& head, const Segment& segment) {
  constexpr int kChannels = 3 * kDeltaDim / kScanThreads;
  const auto for_each_input = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kChannels * kHistory; ++i) {
      const int channel = i / kHistory * kScanThreads + threadIdx.x;
      if (channel < head.width()) body(i, i % kHistory, channel);
    }
  };
  float inputs[kChannels * kHistory] = {};
  for_each_input([&](int i, int age, int channel) {
    const int token = segment.length - kHistory + age;
    if (token >= 0) {
      inputs[i] = head.Row(segment.first_row + token)[head.ColumnOf(channel)];
    } else if (segment.from_state != kZeroState) {
      inputs[i] = head.History(segment.from_state, token + kHistory, channel);
    }
  });
  for_each_input([&](int i, int age, int channel) {
    head.History(segment.to_state, age, channel) = inputs[i];
  });
}

__device__ inline void EndSegment(const DeltaHead& head, const Segment& segment, StateRows& state) {
  ForEachPair(head, segment.to_state, state,
              [](float& x, float& y, float2& stored) { stored = {x, y}; });
  if (blockIdx.x == 0) StoreHistory(head, segment);
}

// Of the first `length` tokens, for a head of `value_dim` elements.
__device__ inline void StoreOutputs(const Activations& rows, int head, int value_dim,
                                    const OverTokens& output, int first_row, int length) {
  uint2 pairs[kChunkTokens / 8];
#pragma unroll
  for (int n = 0; n < kChunkTokens / 8; ++n) {
    const uint2 packed = Pack(output[n]);
    pairs[n] = {Transpose(packed.x), Transpose(packed.y)};
  }
  const int v = FirstStateRow() + Lane() % 4 * 2;
  Bf16* to = TokenRow(rows, first_row + Lane() / 4) + head * value_dim + v;
#pragma unroll
  for (int n = 0; n < kChunkTokens / 8; ++n, to += 8 * rows.cols) {
    const bool inside = 8 * n + Lane() / 4 < length;
    if (inside && v < value_dim) As<uint32_t>(to) = pairs[n].x;
    if (inside && v + 8 < value_dim) As<uint32_t>(to + 8) = pairs[n].y;
  }
}

}  // namespace sluice::cuda
