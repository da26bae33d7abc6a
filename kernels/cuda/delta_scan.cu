// The part of the chunked delta net that carries the state, and the gated norm after it.
//
// Rows of the state do not mix, so a warp takes 16 of them through a whole span, in tensor-core
// accumulators. Every matrix here is therefore transposed, with the tokens as its columns. It is
// bound by the latency of one chunk after another.

#include "kernels/cuda/delta_chunk.cuh"
#include "kernels/cuda/ops.h"

namespace sluice::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kStages = 3;

struct Stage {
  KeyChunk keys;
  ValueChunk values;
};

template <class T>
__device__ void CopyToShared(T& to, const T& from) {
#pragma unroll
  for (int i = 0; i < sizeof(T); i += 16 * kThreads) {
    const int at = i + 16 * threadIdx.x;
    if (at < sizeof(T))
      CopyAsync(SharedAddress(&to) + at, reinterpret_cast<const char*>(&from) + at, true);
  }
}

__device__ uint32_t Transpose(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

using OverTokens = float4[kChunkTokens / 8];

// A factor for each token, as Mma lays out the tokens 8n and up.
__device__ float4 PerToken(const float* factors, int n) {
  const float2 pair = As<float2>(factors + 8 * n + Lane() % 4 * 2);
  return {pair.x, pair.y, pair.x, pair.y};
}

class StateRows {
 public:
  __device__ StateRows(const DeltaHead& head, int first, int block) : head_(head), first_(first) {
    if (block != kZeroState)
      ForEachPair(block, [](float& x, float& y, float2& stored) { x = stored.x, y = stored.y; });
  }

  __device__ void Store(int block) {
    ForEachPair(block, [](float& x, float& y, float2& stored) { stored = {x, y}; });
  }

  __device__ void Advance(const Stage& chunk, int first_row, int length) {
    const ValueChunk& values = chunk.values;
    OverTokens missing = {};
    OverTokens output = {};
#pragma unroll
    for (int i = 0; i < kDeltaDim / 16; ++i) {
      const uint4 state = Pack(state_[2 * i], state_[2 * i + 1]);
      MmaRows(missing, state, chunk.keys.k, 16 * i);
      MmaRows(output, state, chunk.keys.q, 16 * i);
    }
    OverTokens delta = {};
#pragma unroll
    for (int i = 0; i < kChunkTokens / 16; ++i) {
      const uint4 v = LoadMatricesTransposed(SharedAddress(
          &values.v[16 * i + Lane() / 16 * 8 + Lane() % 8][first_ + Lane() / 8 % 2 * 8]));
      const auto less_recalled = [&](uint2 pairs, int n) {
        return Unpack(pairs) + missing[n] * PerToken(values.decay_from_start, n) * -1;
      };
      MmaRows(delta, Pack(less_recalled({v.x, v.y}, 2 * i), less_recalled({v.z, v.w}, 2 * i + 1)),
              values.solve, 16 * i);
    }
    Update(chunk, delta);

#pragma unroll
    for (int n = 0; n < kChunkTokens / 8; ++n)
      output[n] = output[n] * PerToken(values.decay_from_start, n);
#pragma unroll
    for (int i = 0; i < kChunkTokens / 16; ++i)
      MmaRows(output, Pack(delta[2 * i], delta[2 * i + 1]), values.attend, 16 * i);
#pragma unroll
    for (int i = 0; i < kChunkTokens / 4; ++i) {
      const uint2 pairs = Pack(output[i / 2]);
      const uint32_t pair = Transpose(i % 2 ? pairs.y : pairs.x);
      const int token = i / 2 * 8 + Lane() / 4;
      const int v = first_ + i % 2 * 8 + Lane() % 4 * 2;
      if (token < length && v < head_.op.value_dim)
        As<uint32_t>(head_.Output(first_row + token) + v) = pair;
    }
  }

 private:
  __device__ void Update(const Stage& chunk, const OverTokens& delta) {
    const float decay = chunk.values.decay_from_start[kChunkTokens - 1];
#pragma unroll
    for (float4& state : state_) state = state * decay;
#pragma unroll
    for (int i = 0; i < kChunkTokens / 16; ++i) {
      const uint4 decayed = Pack(delta[2 * i] * PerToken(chunk.values.decay_to_end, 2 * i),
                                 delta[2 * i + 1] * PerToken(chunk.values.decay_to_end, 2 * i + 1));
#pragma unroll
      for (int n = 0; n < kDeltaDim / 16; ++n) {
        const uint4 k = LoadMatricesTransposed(
            SharedAddress(&chunk.keys.k[16 * i + Lane() % 16][16 * n + Lane() / 16 * 8]));
        Mma(state_[2 * n], decayed, k.x, k.y);
        Mma(state_[2 * n + 1], decayed, k.z, k.w);
      }
    }
  }

  template <class Body>
  __device__ void ForEachPair(int block, Body body) {
    const DeltaNetOp& op = head_.op;
    const int v = first_ + Lane() / 4;
#pragma unroll
    for (int n = 0; n < kDeltaDim / 8; ++n) {
      if (8 * n >= op.key_dim) continue;
      float* stored = head_.State(block) + v * op.key_dim + 8 * n + Lane() % 4 * 2;
      if (v < op.value_dim) body(state_[n].x, state_[n].y, As<float2>(stored));
      if (v + 8 < op.value_dim) body(state_[n].z, state_[n].w, As<float2>(stored + 8 * op.key_dim));
    }
  }

  const DeltaHead& head_;
  int first_;
  float4 state_[kDeltaDim / 8] = {};
};

// In order of age, so that it also works in place.
__device__ void StoreHistory(const DeltaHead& head, const Segment& segment) {
  for (int channel = threadIdx.x; channel < head.width(); channel += kThreads) {
    for (int age = 0; age < kHistory; ++age) {
      const int token = segment.length - kHistory + age;
      float input = 0;
      if (token >= 0) {
        input = head.Row(segment.first_row + token)[head.ColumnOf(channel)];
      } else if (segment.from_state != kZeroState) {
        input = head.History(segment.from_state, token + kHistory, channel);
      }
      head.History(segment.to_state, age, channel) = input;
    }
  }
}

__global__ void __launch_bounds__(kThreads, 2)
    ScanChunks(const __grid_constant__ DeltaNetOp op, Chunks chunks) {
  extern __shared__ Stage stages[];
  BeginKernel();
  const DeltaHead head{op, static_cast<int>(blockIdx.y)};
  const int key_head = head.head / (op.num_value_heads / op.num_key_heads);
  const SequenceSpan span = op.batch.spans[op.batch.num_decodes + blockIdx.z];
  StateRows rows(head, (blockIdx.x * kWarps + Warp()) * 16,
                 op.batch.segments[span.first_segment].from_state);

  for (int index = span.first_segment, done = 0; done < span.length; ++index) {
    const Segment segment = op.batch.segments[index];
    const size_t first_chunk = FirstChunkOf(op.batch, index);
    const int count = CeilDiv(segment.length, kChunkTokens);
    const auto fetch = [&](int i) {
      if (i < count) {
        CopyToShared(stages[i % kStages].keys,
                     chunks.keys[(first_chunk + i) * op.num_key_heads + key_head]);
        CopyToShared(stages[i % kStages].values,
                     chunks.values[(first_chunk + i) * op.num_value_heads + head.head]);
      }
      CommitCopies();
    };
    __syncthreads();
    for (int i = 0; i < kStages - 1; ++i) fetch(i);
    for (int i = 0; i < count; ++i) {
      AwaitCopies<kStages - 2>();
      __syncthreads();
      fetch(i + kStages - 1);
      rows.Advance(stages[i % kStages], segment.first_row + i * kChunkTokens,
                   segment.length - i * kChunkTokens);
    }
    rows.Store(segment.to_state);
    if (blockIdx.x == 0) StoreHistory(head, segment);
    done += segment.length;
  }
}

// A block takes a token, and half a warp a head at a time.
__global__ void GateOutputs(const __grid_constant__ DeltaNetOp op) {
  BeginKernel();
  const int row = op.batch.num_decodes + blockIdx.x;
  const int col = threadIdx.x % 16 * 8;
  for (int first = 0; first < op.num_value_heads; first += blockDim.x / 16) {
    const int index = first + threadIdx.x / 16;
    const bool inside = index < op.num_value_heads && col < op.value_dim;
    const DeltaHead head{op, index, 0, 0};
    uint4 x = inside ? As<uint4>(head.Output(row) + col) : uint4{};
    const uint4 z = inside ? As<uint4>(head.OutputGate(row) + col) : uint4{};
    const float4 low = Unpack(uint2{x.x, x.y});
    const float4 high = Unpack(uint2{x.z, x.w});
    const float inverse =
        rsqrtf(WarpSum<16>(Dot(low, low) + Dot(high, high)) / op.value_dim + op.norm.epsilon);
    if (!inside) continue;
    const auto finish = [&](float4 y, uint2 gate, int at) {
      const float4 g = Unpack(gate);
      return y * inverse * As<float4>(op.norm.scale + at) *
             float4{Silu(g.x), Silu(g.y), Silu(g.z), Silu(g.w)};
    };
    As<uint4>(head.Output(row) + col) =
        Pack(finish(low, {z.x, z.y}, col), finish(high, {z.z, z.w}, col + 4));
  }
}

}  // namespace

size_t ScratchBytes(const Queue&, const DeltaNetOp& op) { return MeasureScratch<Chunks>(op); }

void RunChunkedDeltaNet(const Queue& queue, const DeltaNetOp& op, Scratch scratch) {
  const Batch& batch = op.batch;
  const Chunks chunks(op, scratch);
  RunPrepareChunks(queue, op, chunks);
  const dim3 blocks(CeilDiv(op.value_dim, 16 * kWarps), op.num_value_heads,
                    batch.num_spans - batch.num_decodes);
  Launch(queue, ScanChunks, {blocks, kThreads, kStages * sizeof(Stage)}, op, chunks);
  Launch(queue, GateOutputs, {batch.num_tokens - batch.num_decodes, 256}, op);
}

}  // namespace sluice::cuda
