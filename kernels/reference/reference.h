// The naive form of each op in kernels/ops/ops.h: host memory, one thread, sums in double, and any
// activation type. It rounds only where it writes.
#pragma once

#include "kernels/ops/ops.h"

namespace sluice::reference {

void Run(const EmbedOp& op);
void Run(const GatherOp& op);
void Run(const CopyOp& op);
void Run(const ClearOp& op);
void Run(const NormOp& op);
void Run(const ShiftOp& op);
void Run(const AddNormedOp& op);
void Run(const SoftCapOp& op);
// `quantises_input` is what the back end's QuantisesInput says.
void Run(const LinearOp& op, bool quantises_input = false);
void Run(const DeltaNetOp& op);
// Leaves the same state in a block, with an empty log.
void ApplyLog(const DeltaNetOp& op, int block);
void Run(const ConvOp& op);
void Run(const Mamba1Op& op);
void Run(const Mamba2Op& op);
void Run(const GroupNormOp& op);
void Run(const StoreRowsOp& op);
void Run(const PoolOp& op, FloatType native);
void Run(const IndexOp& op);
// What a token of the op picks by.
std::vector<double> IndexScores(const IndexOp& op, int row);
void Run(const LatentAttentionOp& op);
void Run(const GroupedLinearOp& op);
void Run(const KdaOp& op);
void Run(const HyperConnectionOp& op);
void Run(const AttentionResidualOp& op);
void Run(const RouteOp& op);
void Run(const ExpertsOp& op);
void Run(const SampleOp& op);
void Run(const ShortlistOp& op);
void Run(const ScatterLogitsOp& op);
void Run(const CountOp& op);
void Run(const PatchifyOp& op);
void Run(const PatchPositionsOp& op);
void Run(const LayerNormOp& op);
void Run(const GeluOp& op);
void Run(const PatchAttentionOp& op);
void Run(const SpliceOp& op);

// An AttentionOp is these two in turn. They are apart so that a check can attend to the very keys
// that a back end has rounded. The first is a WriteCacheOp.
void WriteCache(const AttentionOp& op);
void Attend(const AttentionOp& op);

}  // namespace sluice::reference
