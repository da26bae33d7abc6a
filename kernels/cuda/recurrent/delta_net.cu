// DeltaNetOp for spans of one token, whole in one kernel. It is bound by reading the states, and
// writes one only when its log is full or it goes to another block. A block takes one value head of
// one sequence, and holds its state in registers.

#include "kernels/cuda/ops.h"
#include "kernels/cuda/recurrent/delta_net.cuh"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 4 * kDeltaDim;

// What the block's warps work out for the one that finishes.
struct Products {
  alignas(16) float recalled[kDeltaDim];  // S k, without the log.
  alignas(16) float read[kDeltaDim];      // S q
  float2 of_entry[kDeltaLogEntries];      // Its k times k, and times q.
  float squares[2];                       // Of q and of k.
  float q_dot_k;
  Segment segment;  // Registers are short.
  float beta;
  float decay;
  alignas(16) float gates[kDeltaDim];  // With the norm's scale.
};

__device__ float4 Own(const float* vector) { return As<float4>(vector + 4 * Lane()); }

// Awaits the earlier kernels, and moves the channel's history on.
__device__ float Convolve(const DeltaHead& head, const Segment& segment, int channel) {
  const int column = head.ColumnOf(channel);
  const float4 taps = As<float4>(head.op.taps + kConvTaps * column);
  float4 window = {};
#pragma unroll
  for (int age = 0; age < kHistory && segment.from_state != kZeroState; ++age)
    (&window.x)[age] = head.History(segment.from_state, age, channel);
  AwaitEarlierKernels();
  window.w = head.Row(segment.first_row)[column];
#pragma unroll
  for (int age = 0; age < kHistory; ++age)
    head.History(segment.to_state, age, channel) = (&window.y)[age];
  return Silu(Dot(window, taps));
}

__device__ void Multiply(const HeadMatrix& state, const StagedLog& log, const float* q,
                         const float* k, Products& products) {
  const float2 recalled = state.Times(k);
  __syncwarp();  // Keeps the compiler from holding all of k and q at once.
  const float2 read = state.Times(q);
  if (threadIdx.x % HeadMatrix::kRowLanes == 0) {
    As<float2>(&products.recalled[state.row()]) = recalled;
    As<float2>(&products.read[state.row()]) = read;
  }
  const int warp = UniformWarp();
  if (warp > kDeltaLogEntries + 1) return;
  const float4 own = Own(warp < kDeltaLogEntries    ? log.keys[warp]
                         : warp == kDeltaLogEntries ? q
                                                    : k);
  const float2 dots = {WarpSum(Dot(own, Own(k))), WarpSum(Dot(own, Own(q)))};
  if (Lane() > 0) return;
  if (warp < kDeltaLogEntries) products.of_entry[warp] = dots;
  if (warp == kDeltaLogEntries) products.squares[0] = dots.y, products.q_dot_k = dots.x;
  if (warp > kDeltaLogEntries) products.squares[1] = dots.x;
}

// With one warp, of which a lane takes four rows. The log's updates and the token's own apply to
// the two products alone. Returns the new S q, and gives the token's update for the k as it is.
__device__ float4 Finish(const Products& products, StagedLog& log, int logged, float4 v,
                         int key_dim, float4& update) {
  const float decay = products.decay;
  float4 recalled = Own(products.recalled);
  float4 read = Own(products.read);
#pragma unroll 2
  for (int i = 0; i < logged; ++i) {
    recalled = recalled * log.decay(i) + Own(log.updates[i]) * products.of_entry[i].x;
    read = read * log.decay(i) + Own(log.updates[i]) * products.of_entry[i].y;
  }
  const float q_scale = rsqrtf((products.squares[0] + kL2Epsilon) * key_dim);
  const float k_scale = rsqrtf(products.squares[1] + kL2Epsilon);
  update = (v + recalled * (-decay * k_scale)) * (products.beta * k_scale);
  return (read * decay + update * products.q_dot_k) * q_scale;
}

// Writes the output, and the token's entry of the log or else the whole state.
__device__ void End(const DeltaHead& head, const Products& products, StagedLog& log,
                    const float (&qkv)[3][kDeltaDim], HeadMatrix& state) {
  const DeltaNetOp& op = head.op;
  const Segment& segment = products.segment;
  const int logged = segment.from_state != kZeroState ? LogLengthIn(log.header) : 0;
  const bool stores = segment.to_state != segment.from_state || logged == kDeltaLogEntries;
  if (UniformWarp() == 0) {
    const bool writes = 4 * Lane() < op.value_dim;
    float4 update;
    const float decay = products.decay;
    const float4 y = Finish(products, log, logged, Own(qkv[2]), op.key_dim, update);
    const float inverse = rsqrtf(WarpSum(Dot(y, y)) / op.value_dim + op.norm.epsilon);
    if (writes)
      As<uint2>(head.Output(segment.first_row) + 4 * Lane()) =
          Pack(y * inverse * Own(products.gates));
    if (stores) {
      As<float4>(&log.keys[logged][4 * Lane()]) = Own(qkv[1]);
      As<float4>(&log.updates[logged][4 * Lane()]) = update;
      if (Lane() == 0) log.decay(logged) = decay;
    } else {
      float* entry = head.LogEntry(segment.to_state, logged) + 4 * Lane();
      if (4 * Lane() < op.key_dim) As<float4>(entry) = Own(qkv[1]);
      if (writes) As<float4>(entry + op.key_dim) = update;
      if (Lane() == 0) head.LogHeader(segment.to_state)[0] = logged + 1;
      if (Lane() == 0) head.LogHeader(segment.to_state)[1 + logged] = decay;
    }
  }
  if (!stores) return;
  __syncthreads();
  state.Apply(log, logged + 1);
  state.Store(segment.to_state);
}

// Of the block with that number. It saves a full batch 5% on an H200, and a small one nothing.
__device__ void PrefetchState(const DeltaNetOp& op, int number) {
  if (number >= op.batch.num_decodes * op.num_value_heads) return;
  const int decode = number / Divisor(op.num_value_heads);
  if (const int from = op.batch.segments[decode].from_state; from != kZeroState)
    PrefetchRange(DeltaHead{op, number - decode * op.num_value_heads, 0, 0}.State(from),
                  op.head_state_floats() * sizeof(float));
}

template <bool kFullHeads>
__global__ void __launch_bounds__(kThreads, 2)
    StepDeltaNet(const __grid_constant__ DeltaNetOp given, int ahead) {
  const DeltaNetOp op = WithKnownSizes<kFullHeads>(given);
  __shared__ alignas(16) float qkv[3][kDeltaDim];
  __shared__ Products products;
  __shared__ StagedLog log;
  LetNextKernelStart();
  const DeltaHead head{op, static_cast<int>(blockIdx.x)};
  const Segment segment = op.batch.segments[blockIdx.y];
  const int row = segment.first_row;
  const bool resumes = segment.from_state != kZeroState;

  // No kernel of this step writes the states that this one reads, so they can be fetched early. The
  // whole log comes, since waiting for its length would cost more.
  HeadMatrix state(head, segment.from_state);
  log.Load(head, segment.from_state, resumes ? kDeltaLogEntries : 0);
  const int part = threadIdx.x / kDeltaDim;
  const int element = threadIdx.x % kDeltaDim;
  const bool exists = kFullHeads || element < (part < 2 ? op.key_dim : op.value_dim);
  if (part < 3) {
    qkv[part][element] = exists ? Convolve(head, segment, part * op.key_dim + element) : 0;
  } else {
    const float scale = exists ? op.norm.scale[element] : 0;
    if (element == 0) PrefetchState(op, blockIdx.y * gridDim.x + blockIdx.x + ahead);
    AwaitEarlierKernels();
    const float z = exists ? static_cast<float>(head.OutputGate(row)[element]) : 0;
    const float beta = head.Beta(row);
    const float decay = expf(head.LogDecay(row));
    products.gates[element] = scale * Silu(z);
    if (element == 0) products.beta = beta, products.decay = decay, products.segment = segment;
  }
  AwaitCopies<0>();
  __syncthreads();
  Multiply(state, log, qkv[0], qkv[1], products);
  __syncthreads();
  End(head, products, log, qkv, state);
}

}  // namespace

void Run(const Queue& queue, const DeltaNetOp& op, Scratch scratch) {
  if (op.batch.num_decodes > 0) {
    Launch(queue, HasFullHeads(op) ? StepDeltaNet<true> : StepDeltaNet<false>,
           {dim3(op.num_value_heads, op.batch.num_decodes), kThreads}, op,
           queue.num_multiprocessors);
  }
  if (op.batch.num_spans == op.batch.num_decodes) return;
  if (op.batch.max_length <= kMaxRoundLength) return RunShortDeltaNet(queue, op);
  RunChunkedDeltaNet(queue, op, scratch);
}

}  // namespace sluice::cuda
