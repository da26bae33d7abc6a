// The scan for every GPU and head size, and the gated norm after it.

#include "kernels/cuda/ops.h"
#include "kernels/cuda/recurrent/delta_scan.cuh"

namespace sluice::cuda {
namespace {

constexpr int kStages = 3;

__device__ void Update(const ScanStage& chunk, const OverTokens& delta, StateRows& state) {
  const float decay = chunk.mixing.decay_from_start[kChunkTokens - 1];
#pragma unroll
  for (int n = 0; n < kDeltaDim / 8; ++n) state[n] = state[n] * decay;
#pragma unroll
  for (int i = 0; i < kChunkTokens / 16; ++i) {
    const uint4 decayed = Pack(delta[2 * i] * PerToken(chunk.mixing.decay_to_end, 2 * i),
                               delta[2 * i + 1] * PerToken(chunk.mixing.decay_to_end, 2 * i + 1));
    AddToState(state, decayed, chunk.keys, i);
  }
}

// `output` starts as zeros.
__device__ void Advance(const ScanStage& chunk, StateRows& state, OverTokens& output) {
  const Mixing& mixing = chunk.mixing;
  OverTokens recalled = {};
  Recall(state, chunk.keys, recalled, output);
  OverTokens delta = {};
#pragma unroll
  for (int i = 0; i < kChunkTokens / 16; ++i) {
    const uint4 v = LoadValues(chunk, i);
    const auto less_recalled = [&](uint2 pairs, int n) {
      return Unpack(pairs) + recalled[n] * PerToken(mixing.decay_from_start, n) * -1;
    };
    MmaRows(delta, Pack(less_recalled({v.x, v.y}, 2 * i), less_recalled({v.z, v.w}, 2 * i + 1)),
            mixing.matrices, 0, 16 * i);
  }
  Update(chunk, delta, state);

#pragma unroll
  for (int n = 0; n < kChunkTokens / 8; ++n)
    output[n] = output[n] * PerToken(mixing.decay_from_start, n);
#pragma unroll
  for (int i = 0; i < kChunkTokens / 16; ++i) {
    MmaRows(output, Pack(delta[2 * i], delta[2 * i + 1]), mixing.matrices, 0,
            kChunkTokens + 16 * i);
  }
}

__global__ void __launch_bounds__(kScanThreads, 2)
    ScanChunks(const __grid_constant__ DeltaNetOp op, Chunks chunks) {
  extern __shared__ ScanStage stages[];
  BeginKernel();
  const DeltaHead head{op, static_cast<int>(blockIdx.y)};
  const SequenceSpan span = op.batch.spans[op.batch.num_decodes + blockIdx.z];
  StateRows state = {};
  LoadState(head, op.batch.segments[span.first_segment].from_state, state);

  for (int index = span.first_segment, done = 0; done < span.length; ++index) {
    const Segment segment = op.batch.segments[index];
    const int first_chunk = FirstChunkOf(op.batch, index);
    const int count = CeilDiv(segment.length, kChunkTokens);
    const auto fetch = [&](int i) {
      if (i < count) {
        FetchStage(head, chunks, first_chunk + i, stages[i % kStages],
                   [](auto& to, const auto& from) { CopyToShared(to, from); });
      }
      CommitCopies();
    };
    __syncthreads();
    for (int i = 0; i < kStages - 1; ++i) fetch(i);
    for (int i = 0; i < count; ++i) {
      AwaitCopies<kStages - 2>();
      __syncthreads();
      fetch(i + kStages - 1);
      OverTokens output = {};
      Advance(stages[i % kStages], state, output);
      StoreOutputs(op.output, head.head, op.value_dim, output, segment.first_row + i * kChunkTokens,
                   segment.length - i * kChunkTokens);
    }
    EndSegment(head, segment, state);
    done += segment.length;
  }
}

// A block takes a token, and half a warp a head at a time. The logs of the states that the scan has
// written are emptied only here, since each of a head's blocks reads them there.
__global__ void GateOutputs(const __grid_constant__ DeltaNetOp op) {
  BeginKernel();
  const int row = op.batch.num_tokens - 1 - blockIdx.x;  // The last are still in L2.
  for (int i = threadIdx.x; row < op.batch.num_segments && i < op.num_value_heads; i += blockDim.x)
    *DeltaHead{op, i, 0, 0}.LogHeader(op.batch.segments[row].to_state) = 0;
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
  const dim3 blocks(CeilDiv(op.value_dim, kPanelColumns), op.num_value_heads,
                    batch.num_spans - batch.num_decodes);
  if (queue.warpgroup_mma && HasFullHeads(op)) {
    RunWarpgroupScan(queue, op, chunks, blocks);
  } else {
    Launch(queue, ScanChunks, {blocks, kScanThreads, kStages * sizeof(ScanStage)}, op, chunks);
  }
  Launch(queue, GateOutputs, {batch.num_tokens - batch.num_decodes, 256}, op);
}

}  // namespace sluice::cuda
