// A task takes a head or a run of channels through one span, whose tokens depend on each other.
#include "kernels/cpu/cpu_ops.h"

namespace sluice::cpu {
namespace {

size_t BlockFloats(const DeltaNetOp& op) {
  return static_cast<size_t>(op.num_value_heads) * op.head_state_floats();
}
size_t BlockFloats(const ConvOp& op) { return size_t{kConvTaps - 1} * op.output.cols; }
size_t BlockFloats(const Mamba1Op& op) { return size_t{Mamba1Op::kStateDim} * op.x.cols; }
size_t BlockFloats(const Mamba2Op& op) {
  return static_cast<size_t>(op.output.cols) * op.state_dim;
}
size_t BlockFloats(const KdaOp& op) { return static_cast<size_t>(op.width()) * op.head_dim; }

// In a tentative batch, each thread has a block in place of those that the segments write.
size_t SpareBytes(const Cores& cores, const auto& op) {
  return op.batch.writes_states() ? 0 : cores.pool.size() * ArrayBytes<float>(BlockFloats(op));
}

// Calls kernel(op, span, first, spare) with every `step`-th of `count`. Each thread's share holds
// long and short spans alike.
template <class Op>
void ForEachSpan(const Cores& cores, const Op& op, int count, int step, std::byte* scratch,
                 void (*kernel)(const Op&, const SequenceSpan&, int, float*)) {
  const int spans = op.batch.num_spans;
  const size_t spare_bytes = ArrayBytes<float>(BlockFloats(op));
  cores.pool.For(CeilDiv(count, step) * spans, [&](int task, int thread) {
    kernel(op, op.batch.spans[task % spans], task / spans * step,
           op.batch.writes_states() ? nullptr
                                    : reinterpret_cast<float*>(scratch + thread * spare_bytes));
  });
}

}  // namespace

size_t ScratchBytes(const Cores& cores, const DeltaNetOp& op) { return SpareBytes(cores, op); }
size_t ScratchBytes(const Cores& cores, const ConvOp& op) { return SpareBytes(cores, op); }
size_t ScratchBytes(const Cores& cores, const Mamba1Op& op) { return SpareBytes(cores, op); }
size_t ScratchBytes(const Cores& cores, const Mamba2Op& op) { return SpareBytes(cores, op); }
size_t ScratchBytes(const Cores& cores, const KdaOp& op) { return SpareBytes(cores, op); }

void Run(const Cores& cores, const DeltaNetOp& op, std::byte* scratch) {
  ForEachSpan(cores, op, op.num_value_heads, 1, scratch, cores.kernels.advance_delta_head);
}

void Run(const Cores& cores, const ConvOp& op, std::byte* scratch) {
  ForEachSpan(cores, op, op.output.cols, kChannelsAtOnce, scratch, cores.kernels.convolve_channels);
}

void Run(const Cores& cores, const Mamba1Op& op, std::byte* scratch) {
  ForEachSpan(cores, op, op.x.cols, kChannelsAtOnce, scratch,
              cores.kernels.advance_mamba1_channels);
}

void Run(const Cores& cores, const Mamba2Op& op, std::byte* scratch) {
  ForEachSpan(cores, op, op.num_heads, 1, scratch, cores.kernels.advance_mamba2_head);
}

void Run(const Cores& cores, const KdaOp& op, std::byte* scratch) {
  ForEachSpan(cores, op, op.num_heads, 1, scratch, cores.kernels.advance_kda_head);
}

void Run(const Cores& cores, const GroupNormOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.values.rows,
                 [&](int row, int /*thread*/) { cores.kernels.norm_groups(op, row); });
}

}  // namespace sluice::cpu
