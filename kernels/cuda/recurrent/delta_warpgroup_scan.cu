// The scan with Hopper's warpgroup products. A block's four warps read each operand once between
// them, and one more warp keeps the stages full with the copy engine. A chunk is then three rounds
// of products, each awaiting the one before.

#include "kernels/cuda/attention/warpgroup_attention.cuh"
#include "kernels/cuda/recurrent/delta_scan.cuh"

namespace sluice::cuda {
namespace {

constexpr int kThreads = kScanThreads + kWarpSize;
constexpr int kStages = 4;
constexpr int kAlignment = 1024;
constexpr int kStageBytes = CeilDiv(sizeof(ScanStage), kAlignment) * kAlignment;
constexpr int kSharedBytes = kAlignment + kStages * (kStageBytes + 2 * sizeof(uint64_t));

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

using namespace attention;

constexpr int kRowBytes = kPanelColumns * sizeof(Bf16);
constexpr int kKeyPanelBytes = 2 * kChunkTokens * kRowBytes;

// The stages. A turn counts the chunks from the span's first.
struct Ring {
  __device__ ScanStage& Stage(unsigned turn) const {
    return As<ScanStage>(memory + turn % kStages * kStageBytes);
  }
  __device__ PhaseBarrier Filled(unsigned turn) const {
    return {SharedAddress(memory) + kStages * kStageBytes + turn % kStages * 16};
  }
  __device__ PhaseBarrier Emptied(unsigned turn) const { return {Filled(turn).address + 8}; }
  __device__ static int Parity(unsigned turn) { return turn / kStages % 2; }

  char* memory;
};

// Calls on_chunk(segment, the chunk's number, its tokens before it in the segment, its turn) and
// on_end(segment), in order.
template <class OnChunk, class OnEnd>
__device__ void WalkSpan(const Batch& batch, const SequenceSpan& span, OnChunk on_chunk,
                         OnEnd on_end) {
  int turn = 0;
  for (int index = span.first_segment, done = 0; done < span.length; ++index) {
    const Segment segment = batch.segments[index];
    int chunk = FirstChunkOf(batch, index);
    for (int skipped = 0; skipped < segment.length; skipped += kChunkTokens)
      on_chunk(segment, chunk++, skipped, turn++);
    on_end(segment);
    done += segment.length;
  }
}

// Leaves the products that update the state running.
__device__ void Advance(const ScanStage& chunk, StateRows& state, OverTokens& output) {
  constexpr int kTiles = kChunkTokens / 8;
  const uint64_t keys = DescribeOperand(SharedAddress(&chunk.keys));
  const uint64_t matrices = DescribeOperand(SharedAddress(&chunk.mixing.matrices));

  uint4 missing[2] = {LoadValues(chunk, 0), LoadValues(chunk, 1)};
  OverTokens from_start;
#pragma unroll
  for (int n = 0; n < kTiles; ++n) from_start[n] = PerToken(chunk.mixing.decay_from_start, n);
  uint4 packed[kDeltaDim / 16];
#pragma unroll
  for (int i = 0; i < kDeltaDim / 16; ++i) packed[i] = Pack(state[2 * i], state[2 * i + 1]);
  float4 recalled[2 * kTiles] = {};  // By k, then by q.
  Hold(packed);
  Hold(recalled);
  BeginProducts();
#pragma unroll
  for (int i = 0; i < kDeltaDim / 16; ++i) {
    WarpgroupMma<2 * kTiles>(recalled, packed[i],
                             Further(keys, i / 4 * kKeyPanelBytes + i % 4 * 32));
  }
  CommitProducts();

  const float decay = chunk.mixing.decay_from_start[kChunkTokens - 1];
#pragma unroll
  for (int n = 0; n < kDeltaDim / 8; ++n) state[n] = state[n] * decay;
  Hold(state);
  OverTokens delta = {};
  AwaitProducts<0>();
  Hold(recalled);

#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const auto less_recalled = [&](uint2 pairs, int n) {
      return Unpack(pairs) + recalled[n] * from_start[n] * -1;
    };
    const uint4 v = missing[i];
    missing[i] = Pack(less_recalled({v.x, v.y}, 2 * i), less_recalled({v.z, v.w}, 2 * i + 1));
  }
  Hold(missing);
  Hold(delta);
  BeginProducts();
#pragma unroll
  for (int i = 0; i < 2; ++i) WarpgroupMma<kTiles>(delta, missing[i], Further(matrices, 32 * i));
  CommitProducts();

  OverTokens to_end;
#pragma unroll
  for (int n = 0; n < kTiles; ++n) {
    output[n] = recalled[kTiles + n] * from_start[n];
    to_end[n] = PerToken(chunk.mixing.decay_to_end, n);
  }
  AwaitProducts<0>();
  Hold(delta);

  uint4 plain[2];
  uint4 decayed[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    plain[i] = Pack(delta[2 * i], delta[2 * i + 1]);
    decayed[i] = Pack(delta[2 * i] * to_end[2 * i], delta[2 * i + 1] * to_end[2 * i + 1]);
  }
  Hold(plain);
  Hold(decayed);
  Hold(output);
  BeginProducts();
#pragma unroll
  for (int i = 0; i < 2; ++i)
    WarpgroupMma<kTiles>(output, plain[i], Further(matrices, 32 * (2 + i)));
  CommitProducts();
  const uint64_t k = DescribeTransposed(SharedAddress(&chunk.keys), kKeyPanelBytes);
#pragma unroll
  for (int i = 0; i < 2; ++i) MultiplyTransposed(state, decayed[i], Further(k, 16 * i * kRowBytes));
  CommitProducts();
  AwaitProducts<1>();
  Hold(output);
}

// With one thread.
__device__ void Fetch(const DeltaHead& head, const SequenceSpan& span, const Chunks& chunks,
                      Ring ring) {
  const auto on_chunk = [&](const Segment&, int chunk, int, int turn) {
    ring.Emptied(turn).Await(ring.Parity(turn) ^ 1);
    ring.Filled(turn).Expect(sizeof(ScanStage));
    FetchStage(head, chunks, chunk, ring.Stage(turn), [&](auto& to, const auto& from) {
      ring.Filled(turn).Copy(SharedAddress(&to), &from, sizeof(from));
    });
  };
  WalkSpan(head.op.batch, span, on_chunk, [](const Segment&) {});
}

__device__ void Scan(const DeltaHead& head, const SequenceSpan& span, Ring ring) {
  StateRows state = {};
  LoadState(head, head.op.batch.segments[span.first_segment].from_state, state);
  const auto on_chunk = [&](const Segment& segment, int, int skipped, int turn) {
    ring.Filled(turn).Await(ring.Parity(turn));
    OverTokens output;
    Advance(ring.Stage(turn), state, output);
    StoreOutputs(head.op.output, head.head, kDeltaDim, output, segment.first_row + skipped,
                 segment.length - skipped);
    AwaitProducts<0>();
    Hold(state);
    if (Lane() == 0) ring.Emptied(turn).Arrive();
  };
  WalkSpan(head.op.batch, span, on_chunk,
           [&](const Segment& segment) { EndSegment(head, segment, state); });
}

#endif

__global__ void __launch_bounds__(kThreads, 2)
    WarpgroupScan(const __grid_constant__ DeltaNetOp given, const __grid_constant__ Chunks chunks) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  const DeltaNetOp op = WithKnownSizes<true>(given);
  extern __shared__ uint4 shared[];
  LetNextKernelStart();
  const Ring ring{reinterpret_cast<char*>(shared) + (0 - SharedAddress(shared)) % kAlignment};
  if (threadIdx.x < kStages) {
    ring.Filled(threadIdx.x).Init(1);
    ring.Emptied(threadIdx.x).Init(kScanThreads / kWarpSize);
    PublishOperands();
  }
  const DeltaHead head{op, static_cast<int>(blockIdx.y), 0, 0};
  const SequenceSpan span = op.batch.spans[op.batch.num_decodes + blockIdx.z];
  __syncthreads();
  AwaitEarlierKernels();
  // The shuffle tells the compiler that a warp agrees on it.
  if (__shfl_sync(kAllLanes, threadIdx.x / kScanThreads, 0) == 0) {
    Scan(head, span, ring);
  } else if (Lane() == 0) {
    Fetch(head, span, chunks, ring);
  }
#else
  __trap();
#endif
}

}  // namespace

void RunWarpgroupScan(const Queue& queue, const DeltaNetOp& op, const Chunks& chunks, dim3 blocks) {
  // Blocks that start early take the first places to come free, two to a multiprocessor, unless
  // each asks for more than half of one.
  constexpr size_t kMoreThanHalf = 120 << 10;
  const bool few = static_cast<int>(blocks.x * blocks.y * blocks.z) <= queue.num_multiprocessors;
  Launch(queue, WarpgroupScan, {blocks, kThreads, few ? kMoreThanHalf : kSharedBytes}, op, chunks);
}

}  // namespace sluice::cuda
