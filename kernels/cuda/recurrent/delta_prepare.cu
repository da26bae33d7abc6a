// The part of the chunked delta net that does not depend on the state. A block takes one chunk of
// one key head, with its value heads. It is bound by memory.

#include "kernels/cuda/recurrent/delta_chunk.cuh"

namespace sluice::cuda {
namespace {

constexpr int kWarps = 4;

// With one warp, writes q (part 0), k or v (part 2) for the chunk. A lane takes four channels.
// `panel` is where the rows start in the lane's panel of a Swizzled.
__device__ void Convolve(const DeltaHead& head, const Place& place, int part,
                         Bf16 (*panel)[kPanelColumns]) {
  const DeltaNetOp& op = head.op;
  const bool inside = 4 * Lane() < (part < 2 ? op.key_dim : op.value_dim);
  const int channel = part * op.key_dim + (inside ? 4 * Lane() : 0);
  const int column = head.ColumnOf(channel);
  float4 taps[kConvTaps];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float4 of_channel = As<float4>(op.taps + kConvTaps * (column + i));
#pragma unroll
    for (int j = 0; j < kConvTaps; ++j) (&taps[j].x)[i] = (&of_channel.x)[j];
  }
  const auto input = [&](int token) {
    const int row = max(place.first_row + min(token, place.length - 1), place.span.first_row);
    return As<uint2>(head.Row(row) + column);
  };
  uint2 inputs[kHistory + kChunkTokens];
#pragma unroll
  for (int i = 0; i < kHistory + kChunkTokens; ++i) inputs[i] = input(i - kHistory);
  float4 window[kHistory];
#pragma unroll
  for (int i = 0; i < kHistory; ++i) {
    window[i] = Unpack(inputs[i]);
    if (const int age = place.first_row - place.span.first_row + i; age < kHistory)
      window[i] = place.state != kZeroState ? As<float4>(&head.History(place.state, age, channel))
                                            : float4{};
  }

  constexpr int kAtOnce = 4;
#pragma unroll
  for (int base = 0; base < kChunkTokens; base += kAtOnce) {
    float4 y[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float4 x = Unpack(inputs[kHistory + base + i]);
      const float4 sum =
          window[0] * taps[0] + window[1] * taps[1] + window[2] * taps[2] + x * taps[3];
      window[0] = window[1], window[1] = window[2], window[2] = x;
      y[i] = inside && base + i < place.length
                 ? float4{Silu(sum.x), Silu(sum.y), Silu(sum.z), Silu(sum.w)}
                 : float4{};
    }
    if (part < 2) {
      // Each quarter of the warp ends with one token's sum.
      const auto fold = [](float a, float b, int step) {
        const bool upper = (Lane() & step) != 0;
        return (upper ? b : a) + __shfl_xor_sync(kAllLanes, upper ? a : b, step);
      };
      const float squares = WarpSum<8>(fold(fold(Dot(y[0], y[0]), Dot(y[2], y[2]), 16),
                                            fold(Dot(y[1], y[1]), Dot(y[3], y[3]), 16), 8));
      const float inverse = rsqrtf((squares + kL2Epsilon) * (part == 0 ? op.key_dim : 1));
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) y[i] = y[i] * __shfl_sync(kAllLanes, inverse, 8 * i);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      As<uint2>(&panel[base + i][4 * Lane() % kPanelColumns ^ (base + i) % 8 * 8]) = Pack(y[i]);
  }
}

// With one warp, and a lane for each token: first as a row, then as a column.
__device__ void Solve(const DeltaHead& head, const Place& place, const Square& kk, const Square& qk,
                      Square& a, Mixing& out) {
  const int j = Lane();
  const float beta = j < place.length ? head.Beta(place.first_row + j) : 0;
  // A decay of exp(-100) is as good as none, and a larger sum would cost its differences their
  // precision.
  float sum = j < place.length ? fmaxf(head.LogDecay(place.first_row + j), -100) : 0;
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const float before = __shfl_up_sync(kAllLanes, sum, step);
    if (j >= step) sum += before;
  }
  out.decay_from_start[j] = __expf(sum);
  out.decay_to_end[j] = __expf(__shfl_sync(kAllLanes, sum, kChunkTokens - 1) - sum);
#pragma unroll 8
  for (int i = 0; i < kChunkTokens; ++i) {
    const float exponent = __shfl_sync(kAllLanes, sum, i) - sum;
    const float decay = j <= i ? __expf(exponent) : 0;
    a[i][j] = __shfl_sync(kAllLanes, beta, i) * kk[i][j] * decay;
    out.matrices(i, kChunkTokens + j) = qk[i][j] * decay;
  }
  Invert(a, beta, out.matrices);
}

template <bool kFullHeads>
__global__ void __launch_bounds__(kWarps* kWarpSize, 4)
    PrepareChunks(const __grid_constant__ DeltaNetOp given, Chunks chunks) {
  const DeltaNetOp op = WithKnownSizes<kFullHeads>(given);
  __shared__ KeyChunk keys;
  __shared__ alignas(16) Square products[2];  // Of k, and of q, with k.
  __shared__ alignas(16) Square of_warp[kWarps];
  LetNextKernelStart();
  const int chunk = gridDim.y - 1 - blockIdx.y;  // The scan then finds the first still in L2.
  const Place place = Locate(op.batch, chunk);
  if (place.length <= 0) return;
  const int group = op.num_value_heads / op.num_key_heads;
  const int first_head = blockIdx.x / op.key_run * op.key_run * group + blockIdx.x % op.key_run;
  ValueChunk* values = chunks.values + static_cast<size_t>(chunk) * op.num_value_heads;
  AwaitEarlierKernels();

  for (int task = UniformWarp(); task < 2 + group; task += kWarps) {
    const int head = first_head + max(task - 2, 0) * op.key_run;
    const int panel = 4 * Lane() / kPanelColumns;
    Convolve(
        {op, head}, place, min(task, 2),
        task < 2 ? keys.panels[panel] + (1 - task) * kChunkTokens : values[head].v.panels[panel]);
  }
  __syncthreads();
  uint4* copy = reinterpret_cast<uint4*>(
      chunks.keys + static_cast<size_t>(chunk) * op.num_key_heads + blockIdx.x);
  for (int i = threadIdx.x; i < sizeof(KeyChunk) / 16; i += blockDim.x)
    copy[i] = reinterpret_cast<uint4*>(&keys)[i];

  MultiplyByKeys(keys, keys, products);
  __syncthreads();
  for (int i = Warp(); i < group; i += kWarps) {
    const int head = first_head + i * op.key_run;
    Solve({op, head}, place, products[0], products[1], of_warp[Warp()], values[head].mixing);
  }
}

}  // namespace

void RunPrepareChunks(const Queue& queue, const DeltaNetOp& op, const Chunks& chunks) {
  Launch(queue, HasFullHeads(op) ? PrepareChunks<true> : PrepareChunks<false>,
         {dim3(op.num_key_heads, CountChunks(op.batch)), kWarps * kWarpSize}, op, chunks);
}

}  // namespace sluice::cuda
