// What the delta net's kernels share: where things are, and the gates.
#pragma once

#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/warp.cuh"
#include "kernels/ops/ops.h"

namespace sluice::cuda {

// The spans after the decodes: if none is longer than kMaxRoundLength, or in any case.
void RunShortDeltaNet(const Queue& queue, const DeltaNetOp& op);
void RunChunkedDeltaNet(const Queue& queue, const DeltaNetOp& op, Scratch scratch);

// Kernels pad smaller heads to this size, with zeros.
constexpr int kDeltaDim = 128;
constexpr int kDeltaLogEntries = DeltaNetOp::kGpuLogEntries;
constexpr int kHistory = kConvTaps - 1;
constexpr float kL2Epsilon = 1e-6F;

__host__ __device__ inline bool HasFullHeads(const DeltaNetOp& op) {
  return op.key_dim == kDeltaDim && op.value_dim == kDeltaDim;
}

// Sizes that the compiler knows spare a kernel half of its instructions.
template <bool kFullHeads>
__device__ DeltaNetOp WithKnownSizes(DeltaNetOp op) {
  if (kFullHeads) op.key_dim = op.value_dim = kDeltaDim;
  op.log_entries = kDeltaLogEntries;
  return op;
}

// The spare block may hold anything.
__device__ inline int LogLengthIn(const float* header) {
  return min(__float2uint_rz(*header), kDeltaLogEntries);
}

// One value head. Its channels are those of its q, then of its k, then of its v.
struct DeltaHead {
  __device__ int width() const { return 2 * op.key_dim + op.value_dim; }

  // DeltaNetOp::key_head_of, with no integer division.
  __device__ int KeyHead() const {
    const int in_order = head * op.num_key_heads / Divisor(op.num_value_heads);
    if (op.key_run == 1) return in_order;
    const Divisor by_run(op.key_run);
    return head + (in_order / by_run - head / by_run) * op.key_run;
  }
  // The column of qkvz.
  __device__ int ColumnOf(int channel) const {
    const int keys = op.num_key_heads * op.key_dim;
    if (channel >= 2 * op.key_dim) return 2 * keys + head * op.value_dim + channel - 2 * op.key_dim;
    const int query = KeyHead() * op.key_dim;
    return query + channel + (channel >= op.key_dim ? keys - op.key_dim : 0);
  }
  __device__ const Bf16* Row(int row) const {
    return static_cast<const Bf16*>(op.qkvz.data) + static_cast<size_t>(row) * op.qkvz.cols;
  }
  __device__ const Bf16* OutputGate(int row) const {
    return Row(row) + op.channels() + head * op.value_dim;
  }
  __device__ Bf16* Output(int row) const {
    return static_cast<Bf16*>(op.output.data) + static_cast<size_t>(row) * op.output.cols +
           head * op.value_dim;
  }

  __device__ float* State(int block) const {
    return op.states +
           (static_cast<size_t>(block) * op.num_value_heads + head) * op.head_state_floats();
  }
  // Age 0 is the oldest.
  __device__ float& History(int block, int age, int channel) const {
    return State(block)[op.value_dim * op.key_dim + age * width() + channel];
  }

  __device__ float* LogHeader(int block) const { return State(block) + op.log_offset(); }
  __device__ int LogLength(int block) const {
    return block == kZeroState ? 0 : LogLengthIn(LogHeader(block));
  }
  __device__ float* LogEntry(int block, int entry) const {
    return State(block) + op.log_entry_offset(entry);
  }

  __device__ float Beta(int row) const { return Sigmoid(Gates(row)[head]); }
  __device__ float LogDecay(int row) const {
    return -rate * Softplus(Gates(row)[op.num_value_heads + head] + rate_bias);
  }
  __device__ const float* Gates(int row) const {
    return static_cast<const float*>(op.ba.data) + static_cast<size_t>(row) * op.ba.cols;
  }

  const DeltaNetOp& op;
  int head;
  float rate = expf(op.a_log[head]);
  float rate_bias = op.dt_bias[head];
};

// A head's log in shared memory, padded with zeros. It has room for one entry more.
struct alignas(16) StagedLog {
  // Starts copying the first entries, with a block of 4 * kDeltaDim threads.
  __device__ void Load(const DeltaHead& head, int block, int length) {
    const DeltaNetOp& op = head.op;
    const int entry = Warp() / 2;
    const bool is_key = Warp() % 2 == 0;
    if (entry < length) {
      CopyAsync(SharedAddress(&(is_key ? keys : updates)[entry][4 * Lane()]),
                head.LogEntry(block, entry) + (is_key ? 0 : op.key_dim) + 4 * Lane(),
                4 * Lane() < (is_key ? op.key_dim : op.value_dim));
    }
    if (length > 0 && 4 * threadIdx.x <= kDeltaLogEntries)
      CopyAsync(SharedAddress(header + 4 * threadIdx.x), head.LogHeader(block) + 4 * threadIdx.x,
                true);
    CommitCopies();
  }
  __device__ float& decay(int entry) { return header[1 + entry]; }

  float keys[kDeltaLogEntries + 1][kDeltaDim];
  float updates[kDeltaLogEntries + 1][kDeltaDim];
  float header[kDeltaLogEntries + 2];
};

// A head's S in the registers of a block of 4 * kDeltaDim threads. Eight of them share two rows.
class HeadMatrix {
 public:
  static constexpr int kRowLanes = 8;
  static constexpr int kVectors = kDeltaDim / (4 * kRowLanes);  // Of a row, for each thread.

  __device__ HeadMatrix(const DeltaHead& head, int from_state) : head_(head) {
    if (from_state != kZeroState)
      ForEachVector(from_state, [](float4& own, float4* stored) { own = __ldcs(stored); });
  }

  __device__ static int row() { return threadIdx.x / kRowLanes * 2; }

  // The thread's two elements of S x.
  __device__ float2 Times(const float* x) const {
    float2 sums = {};
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const float4 some = As<float4>(x + ColOf(i));
      sums.x += Dot(cells_[0][i], some);
      sums.y += Dot(cells_[1][i], some);
    }
    return {WarpSum<kRowLanes>(sums.x), WarpSum<kRowLanes>(sums.y)};
  }

  // S = decay * S + u k^T
  __device__ void Update(float decay, float2 u, const float* k) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const float4 some = As<float4>(k + ColOf(i));
      cells_[0][i] = cells_[0][i] * decay + some * u.x;
      cells_[1][i] = cells_[1][i] * decay + some * u.y;
    }
  }

  __device__ void Apply(StagedLog& log, int length) {
#pragma unroll 1
    for (int i = 0; i < length; ++i)
      Update(log.decay(i), As<float2>(&log.updates[i][row()]), log.keys[i]);
  }

  // With an empty log.
  __device__ void Store(int block) {
    ForEachVector(block, [](float4& own, float4* stored) { __stcs(stored, own); });
    if (threadIdx.x == 0) *head_.LogHeader(block) = 0;
  }

 private:
  __device__ static int ColOf(int i) { return 4 * (i * kRowLanes + threadIdx.x % kRowLanes); }

  template <class Body>
  __device__ void ForEachVector(int block, Body body) {
    const DeltaNetOp& op = head_.op;
    float4* first = &As<float4>(head_.State(block) + row() * op.key_dim + ColOf(0));
#pragma unroll
    for (int i = 0; i < 2 * kVectors; ++i) {
      if (HasFullHeads(op) || (row() < op.value_dim && ColOf(i % kVectors) < op.key_dim))
        body(cells_[i / kVectors][i % kVectors],
             first + i / kVectors * (op.key_dim / 4) + i % kVectors * kRowLanes);
    }
  }

  const DeltaHead& head_;
  float4 cells_[2][kVectors] = {};
};

}  // namespace sluice::cuda
