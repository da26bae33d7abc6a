// The ops of the CPU back end. Each divides its work among the threads, in calls of SimdKernels.
#pragma once

#include <algorithm>
#include <cstddef>

#include "kernels/collectives.h"
#include "kernels/cpu/runtime/thread_pool.h"
#include "kernels/cpu/simd_kernels.h"
#include "kernels/ops/fused.h"

namespace sluice::cpu {

// What ops run on.
struct Cores {
  const SimdKernels& kernels;
  ThreadPool& pool;
  const TileKernels* tiles = nullptr;  // Null if there are none.
};

// Enough that a thread which falls behind can be relieved of most of its share.
constexpr int kTasksPerThread = 6;

template <class Integer>
constexpr Integer CeilDiv(Integer a, Integer b) {
  return (a + b - 1) / b;
}

template <class Integer>
constexpr Integer RoundUp(Integer a, Integer b) {
  return CeilDiv(a, b) * b;
}

// The bytes of `count` objects in scratch, where every array starts on a cache line.
template <class T>
constexpr size_t ArrayBytes(size_t count) {
  return RoundUp<size_t>(count * sizeof(T), 64);
}

// Takes an array from the start of `scratch`.
template <class T>
T* TakeArray(std::byte*& scratch, size_t count) {
  auto* array = reinterpret_cast<T*>(scratch);
  scratch += ArrayBytes<T>(count);
  return array;
}

inline float* RowOf(const Activations& activations, size_t row) {
  return static_cast<float*>(activations.data) + row * activations.cols;
}

// Most ops need none.
size_t ScratchBytes(const Cores& /*cores*/, const auto& /*op*/) { return 0; }
size_t ScratchBytes(const Cores& cores, const LinearOp& op);
size_t ScratchBytes(const Cores& cores, const AttentionOp& op);
size_t ScratchBytes(const Cores& cores, const DeltaNetOp& op);
size_t ScratchBytes(const Cores& cores, const ConvOp& op);
size_t ScratchBytes(const Cores& cores, const Mamba1Op& op);
size_t ScratchBytes(const Cores& cores, const Mamba2Op& op);
size_t ScratchBytes(const Cores& cores, const IndexOp& op);
size_t ScratchBytes(const Cores& cores, const GroupedLinearOp& op);
size_t ScratchBytes(const Cores& cores, const KdaOp& op);
size_t ScratchBytes(const Cores& cores, const ExpertsOp& op);
size_t ScratchBytes(const Cores& cores, const SampleOp& op);
size_t ScratchBytes(const Cores& cores, const ShortlistOp& op);

void Run(const Cores& cores, const EmbedOp& op, std::byte* scratch);
void Run(const Cores& cores, const GatherOp& op, std::byte* scratch);
void Run(const Cores& cores, const CopyOp& op, std::byte* scratch);
void Run(const Cores& cores, const ClearOp& op, std::byte* scratch);
void Run(const Cores& cores, const NormOp& op, std::byte* scratch);
void Run(const Cores& cores, const ShiftOp& op, std::byte* scratch);
void Run(const Cores& cores, const AddNormedOp& op, std::byte* scratch);
void Run(const Cores& cores, const SoftCapOp& op, std::byte* scratch);
void Run(const Cores& cores, const LinearOp& op, std::byte* scratch);
void Run(const Cores& cores, const AttentionOp& op, std::byte* scratch);
void Run(const Cores& cores, const WriteCacheOp& op, std::byte* scratch);
void Run(const Cores& cores, const DeltaNetOp& op, std::byte* scratch);
void Run(const Cores& cores, const ConvOp& op, std::byte* scratch);
void Run(const Cores& cores, const Mamba1Op& op, std::byte* scratch);
void Run(const Cores& cores, const Mamba2Op& op, std::byte* scratch);
void Run(const Cores& cores, const GroupNormOp& op, std::byte* scratch);
void Run(const Cores& cores, const StoreRowsOp& op, std::byte* scratch);
void Run(const Cores& cores, const PoolOp& op, std::byte* scratch);
void Run(const Cores& cores, const IndexOp& op, std::byte* scratch);
void Run(const Cores& cores, const LatentAttentionOp& op, std::byte* scratch);
void Run(const Cores& cores, const GroupedLinearOp& op, std::byte* scratch);
void Run(const Cores& cores, const KdaOp& op, std::byte* scratch);
void Run(const Cores& cores, const HyperConnectionOp& op, std::byte* scratch);
void Run(const Cores& cores, const AttentionResidualOp& op, std::byte* scratch);
void Run(const Cores& cores, const RouteOp& op, std::byte* scratch);
void Run(const Cores& cores, const ExpertsOp& op, std::byte* scratch);
void Run(const Cores& cores, const SampleOp& op, std::byte* scratch);
void Run(const Cores& cores, const ShortlistOp& op, std::byte* scratch);
void Run(const Cores& cores, const ScatterLogitsOp& op, std::byte* scratch);
void Run(const Cores& cores, const CountOp& op, std::byte* scratch);
void Run(const Cores& cores, const PlaceOp& op, std::byte* scratch);
void Run(const Cores& cores, const JoinOp& op, std::byte* scratch);
void Run(const Cores& cores, const PatchifyOp& op, std::byte* scratch);
void Run(const Cores& cores, const PatchPositionsOp& op, std::byte* scratch);
void Run(const Cores& cores, const LayerNormOp& op, std::byte* scratch);
void Run(const Cores& cores, const GeluOp& op, std::byte* scratch);
void Run(const Cores& cores, const PatchAttentionOp& op, std::byte* scratch);
void Run(const Cores& cores, const SpliceOp& op, std::byte* scratch);
void Run(const Cores& /*cores*/, const Collective auto& op, std::byte* /*scratch*/) {
  op.ranks->Run(op);
}

size_t ScratchBytes(const Cores& cores, const Fused auto& op) {
  return LargestOverSimpleOps(op, [&](const auto& simple) { return ScratchBytes(cores, simple); });
}
void Run(const Cores& cores, const Fused auto& op, std::byte* scratch) {
  ForEachSimpleOp(op, [&](const auto& simple) { Run(cores, simple, scratch); });
}

}  // namespace sluice::cpu
