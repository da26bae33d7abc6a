// KdaOp for short spans, all in FP32. The rows of a head's state do not depend on each other, so a
// block holds 32 of them in registers and takes one span's tokens in turn, which it prepares 16 at
// a time. A batch is bound by its states. A second kernel norms and gates the heads.

#include "kernels/cuda/ops.h"
#include "kernels/cuda/recurrent/kda_chunks.h"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/warp.cuh"

namespace sluice::cuda {
namespace {

constexpr int kDim = KdaOp::kMaxHeadDim;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kRows = 32;
constexpr int kRowLanes = 8;  // They share two rows.
constexpr int kPieces = kDim / (4 * kRowLanes);
constexpr int kWarpTokens = 4;
constexpr int kChunk = kWarps * kWarpTokens;

// Elements past the head's size are zeros.
struct Token {
  float4 q[kDim / 4];
  float4 k[kDim / 4];
  float4 decay[kDim / 4];
  float v[kRows];  // The output takes its place.
  float beta;
};

class StateRows {
 public:
  __device__ StateRows(const KdaOp& op, int block) : op_(op) {
    ForEachPiece([&](float4& cells, int offset) {
      if (block != kZeroState) cells = As<float4>(op_.state(block, blockIdx.y) + offset);
    });
  }

  __device__ void Store(int block) {
    ForEachPiece([&](float4& cells, int offset) {
      As<float4>(op_.state(block, blockIdx.y) + offset) = cells;
    });
  }

  __device__ void Take(Token& token) {
    float2& v = As<float2>(&token.v[threadIdx.x / kRowLanes * 2]);
    float4 k[kPieces];
    float recalled[2] = {};
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const float4 decay = token.decay[PieceOf(i)];
      k[i] = token.k[PieceOf(i)];
#pragma unroll
      for (int r = 0; r < 2; ++r) recalled[r] += Dot(cells_[r][i] = cells_[r][i] * decay, k[i]);
    }
    const float updates[2] = {token.beta * (v.x - WarpSum<kRowLanes>(recalled[0])),
                              token.beta * (v.y - WarpSum<kRowLanes>(recalled[1]))};
    float read[2] = {};
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const float4 q = token.q[PieceOf(i)];
#pragma unroll
      for (int r = 0; r < 2; ++r)
        read[r] += Dot(cells_[r][i] = cells_[r][i] + k[i] * updates[r], q);
    }
    const float2 output = {WarpSum<kRowLanes>(read[0]), WarpSum<kRowLanes>(read[1])};
    __syncwarp();
    if (threadIdx.x % kRowLanes == 0) v = output;
  }

 private:
  __device__ static int PieceOf(int i) { return i * kRowLanes + threadIdx.x % kRowLanes; }

  __device__ void ForEachPiece(auto body) {
#pragma unroll
    for (int i = 0; i < 2 * kPieces; ++i) {
      const int row = blockIdx.x * kRows + threadIdx.x / kRowLanes * 2 + i / kPieces;
      const int col = 4 * PieceOf(i % kPieces);
      if (row < op_.head_dim && col < op_.head_dim)
        body(cells_[i / kPieces][i % kPieces], row * op_.head_dim + col);
    }
  }

  const KdaOp& op_;
  float4 cells_[2][kPieces] = {};
};

// A warp's tokens of the `count` from `first_row`.
__device__ void Prepare(const KdaOp& op, int first_row, int count, Token* tokens) {
  const int head = blockIdx.y;
  const bool exists = 4 * Lane() < op.head_dim;
  const int col = head * op.head_dim + (exists ? 4 * Lane() : 0);
  const int value_col = head * op.head_dim + min(blockIdx.x * kRows + Lane(), op.head_dim - 1);
  const float4 dt_bias = As<float4>(op.dt_bias + col);
  const float rate = expf(op.a_log[head]);
  uint2 q[kWarpTokens];
  uint2 k[kWarpTokens];
  uint2 forget[kWarpTokens];
  float v[kWarpTokens];
  float beta[kWarpTokens];
#pragma unroll
  for (int i = 0; i < kWarpTokens; ++i) {
    const int row = first_row + min(i * kWarps + Warp(), count - 1);
    const Bf16* qkv = TokenRow(op.qkv, row);
    q[i] = exists ? As<uint2>(qkv + col) : uint2{};
    k[i] = exists ? As<uint2>(qkv + op.width() + col) : uint2{};
    v[i] = qkv[2 * op.width() + value_col];
    forget[i] = As<uint2>(TokenRow(op.forget, row) + col);
    beta[i] = TokenRow<float>(op.betas, row)[head];
  }
  const auto decay = [&](float x) { return expf(op.lower_bound * Sigmoid(rate * x)); };
#pragma unroll
  for (int i = 0; i < kWarpTokens; ++i) {
    if (i * kWarps + Warp() >= count) break;
    Token& token = tokens[i * kWarps + Warp()];
    const float4 query = Unpack(q[i]);
    const float4 key = Unpack(k[i]);
    const float4 x = Unpack(forget[i]) + dt_bias;
    token.q[Lane()] =
        query * rsqrtf((WarpSum(Dot(query, query)) + KdaOp::kL2Epsilon) * op.head_dim);
    token.k[Lane()] = key * rsqrtf(WarpSum(Dot(key, key)) + KdaOp::kL2Epsilon);
    token.decay[Lane()] = {decay(x.x), decay(x.y), decay(x.z), decay(x.w)};
    token.v[Lane()] = v[i];
    if (Lane() == 0) token.beta = Sigmoid(beta[i]);
  }
}

__global__ void __launch_bounds__(kThreads) Scan(const __grid_constant__ KdaOp op) {
  __shared__ Token tokens[kChunk];
  LetNextKernelStart();
  const SequenceSpan span = op.batch.spans[blockIdx.z];
  const Segment* segment = op.batch.segments + span.first_segment;
  // No kernel of this stage writes the states that this one reads, so they can be fetched early.
  StateRows state(op, segment->from_state);
  int left = segment->length;
  AwaitEarlierKernels();
  const int own_row = blockIdx.x * kRows + Lane();
  for (int first = 0; first < span.length; first += kChunk) {
    const int count = min(kChunk, span.length - first);
    Prepare(op, span.first_row + first, count, tokens);
    __syncthreads();
    for (int i = 0; i < count; ++i) {
      state.Take(tokens[i]);
      if (--left > 0) continue;
      if (op.batch.writes_states()) state.Store(segment->to_state);
      if (first + i + 1 < span.length) left = (++segment)->length;
    }
    __syncthreads();
    for (int i = Warp(); i < count && own_row < op.head_dim; i += kWarps)
      TokenRow(op.output, span.first_row + first + i)[blockIdx.y * op.head_dim + own_row] =
          tokens[i].v[Lane()];
  }
}

// A warp takes one head of one token.
__global__ void __launch_bounds__(kThreads) NormAndGate(const __grid_constant__ KdaOp op) {
  LetNextKernelStart();
  const int head = blockIdx.y * kWarps + Warp();
  const bool exists = head < op.num_heads && 4 * Lane() < op.head_dim;
  const int col = head * op.head_dim + 4 * Lane();
  const float4 scale = exists ? As<float4>(op.norm.scale + 4 * Lane()) : float4{};
  AwaitEarlierKernels();
  Bf16* output = TokenRow(op.output, blockIdx.x) + col;
  const float4 y = Unpack(exists ? As<uint2>(output) : uint2{});
  const float4 z = Unpack(exists ? As<uint2>(TokenRow(op.gates, blockIdx.x) + col) : uint2{});
  const float inverse = rsqrtf(WarpSum(Dot(y, y)) / op.head_dim + op.norm.epsilon);
  if (exists)
    As<uint2>(output) =
        Pack(y * inverse * scale * float4{Sigmoid(z.x), Sigmoid(z.y), Sigmoid(z.z), Sigmoid(z.w)});
}

}  // namespace

void Run(const Queue& queue, const KdaOp& op, Scratch scratch) {
  if (const int spans = TakesChunks(op) ? op.batch.num_decodes : op.batch.num_spans; spans > 0)
    Launch(queue, Scan, {dim3(CeilDiv(op.head_dim, kRows), op.num_heads, spans), kThreads}, op);
  if (TakesChunks(op)) RunChunkedKda(queue, op, scratch);
  if (op.batch.mode != Batch::Mode::kReplay)
    Launch(queue, NormAndGate, {dim3(op.batch.num_tokens, CeilDiv(op.num_heads, kWarps)), kThreads},
           op);
}

}  // namespace sluice::cuda
