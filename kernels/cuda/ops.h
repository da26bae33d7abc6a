// The CUDA form of each op.
#pragma once

#include "kernels/collectives.h"
#include "kernels/cuda/runtime/queue.h"
#include "kernels/ops/ops.h"

namespace sluice::cuda {

void Run(const Queue& queue, const EmbedOp& op, Scratch scratch);
void Run(const Queue& queue, const GatherOp& op, Scratch scratch);
void Run(const Queue& queue, const CopyOp& op, Scratch scratch);
void Run(const Queue& queue, const ClearOp& op, Scratch scratch);
void Run(const Queue& queue, const NormOp& op, Scratch scratch);
void Run(const Queue& queue, const ShiftOp& op, Scratch scratch);
void Run(const Queue& queue, const AddNormedOp& op, Scratch scratch);
void Run(const Queue& queue, const SoftCapOp& op, Scratch scratch);
void Run(const Queue& queue, const LinearOp& op, Scratch scratch);
void Run(const Queue& queue, const LinearPairOp& op, Scratch scratch);
void Run(const Queue& queue, const MixedLinearOp& op, Scratch scratch);
void Run(const Queue& queue, const AttentionOp& op, Scratch scratch);
void Run(const Queue& queue, const WriteCacheOp& op, Scratch scratch);
void Run(const Queue& queue, const DeltaNetOp& op, Scratch scratch);
void Run(const Queue& queue, const ConvOp& op, Scratch scratch);
void Run(const Queue& queue, const Mamba1Op& op, Scratch scratch);
void Run(const Queue& queue, const Mamba2Op& op, Scratch scratch);
void Run(const Queue& queue, const GroupNormOp& op, Scratch scratch);
void Run(const Queue& queue, const StoreRowsOp& op, Scratch scratch);
void Run(const Queue& queue, const PoolOp& op, Scratch scratch);
void Run(const Queue& queue, const IndexOp& op, Scratch scratch);
void Run(const Queue& queue, const LatentAttentionOp& op, Scratch scratch);
void Run(const Queue& queue, const GroupedLinearOp& op, Scratch scratch);
void Run(const Queue& queue, const KdaOp& op, Scratch scratch);
void Run(const Queue& queue, const HyperConnectionOp& op, Scratch scratch);
void Run(const Queue& queue, const AttentionResidualOp& op, Scratch scratch);
void Run(const Queue& queue, const RouteOp& op, Scratch scratch);
void Run(const Queue& queue, const ExpertsOp& op, Scratch scratch);
void Run(const Queue& queue, const RoutedExpertsOp& op, Scratch scratch);
void Run(const Queue& queue, const PlaceOp& op, Scratch scratch);
void Run(const Queue& queue, const JoinOp& op, Scratch scratch);
void Run(const Queue& queue, const SampleOp& op, Scratch scratch);
void Run(const Queue& queue, const ShortlistOp& op, Scratch scratch);
void Run(const Queue& queue, const ScatterLogitsOp& op, Scratch scratch);
void Run(const Queue& queue, const CountOp& op, Scratch scratch);
void Run(const Queue& queue, const PatchifyOp& op, Scratch scratch);
void Run(const Queue& queue, const PatchPositionsOp& op, Scratch scratch);
void Run(const Queue& queue, const LayerNormOp& op, Scratch scratch);
void Run(const Queue& queue, const GeluOp& op, Scratch scratch);
void Run(const Queue& queue, const PatchAttentionOp& op, Scratch scratch);
void Run(const Queue& queue, const SpliceOp& op, Scratch scratch);
template <Collective Op>
void Run(const Queue&, const Op& op, Scratch) {
  op.ranks->Run(op);
}

// Most ops need none.
template <class Op>
size_t ScratchBytes(const Queue&, const Op&) {
  return 0;
}
size_t ScratchBytes(const Queue& queue, const LinearOp& op);
size_t ScratchBytes(const Queue& queue, const LinearPairOp& op);
size_t ScratchBytes(const Queue& queue, const MixedLinearOp& op);
size_t ScratchBytes(const Queue& queue, const AttentionOp& op);
size_t ScratchBytes(const Queue& queue, const DeltaNetOp& op);
size_t ScratchBytes(const Queue& queue, const KdaOp& op);
size_t ScratchBytes(const Queue& queue, const IndexOp& op);
size_t ScratchBytes(const Queue& queue, const LatentAttentionOp& op);
size_t ScratchBytes(const Queue& queue, const GroupedLinearOp& op);
size_t ScratchBytes(const Queue& queue, const HyperConnectionOp& op);
size_t ScratchBytes(const Queue& queue, const ExpertsOp& op);
size_t ScratchBytes(const Queue& queue, const RoutedExpertsOp& op);
size_t ScratchBytes(const Queue& queue, const SampleOp& op);
size_t ScratchBytes(const Queue& queue, const ShortlistOp& op);

bool QuantisesInput(const Queue& queue, const LinearOp& op);

// For measuring the bandwidth.
void RunScramble(const Queue& queue, void* data, size_t bytes);
void RunRead(const Queue& queue, void* data, size_t bytes);

// Whether this build has kernels for the current GPU.
bool HasCodeForDevice();

}  // namespace sluice::cuda
