// ExpertsOp for when an expert gets only a few tokens.
#pragma once

#include "kernels/cuda/moe/sort.h"

namespace sluice::cuda {

inline bool HasStreamedFormats(const ExpertsOp& op) {
  return !op.is_split() && !IsGgufFormat(op.gate_up.format) && !IsGgufFormat(op.down.format);
}

// The route and the shared expert are optional. `inner` has room for a BF16 row of down.cols for
// each choice of each token.
bool CanStream(const RoutedExpertsOp& op);
constexpr int kMostRoutedExperts = 256;
bool CanRouteInStream(const RouteOp& op);
void RunStreamedExperts(const Queue& queue, const RoutedExpertsOp& op, void* inner);

// The same for up to eight tokens, which read an expert that they share once.
bool CanGroup(const Queue& queue, const ExpertsOp& op);
void RunGroupedExperts(const Queue& queue, const ExpertsOp& op, void* inner);

// The choices sorted by expert, in tiles of up to kTokens.
struct SortedStream {
  static constexpr int kTokens = kLeastExpertTile;

  SortedChoices choices;
  // BF16, in rows of ArrangedCols: by token, and by entry.
  void* normed;
  void* inner;
  void* outputs;  // BF16, by entry.
};
bool CanStreamSorted(const Queue& queue, const ExpertsOp& op);
void Run(const Queue& queue, const ExpertsOp& op, const SortedStream& sorted);

// output += each token's `outputs`, which are BF16 rows by entry, with its choices' weights.
void RunAddChoices(const Queue& queue, const ExpertsOp& op, const int* entries,
                   const void* outputs);

// For up to some dozens of tokens, and NVFP4 or GGUF's formats. The route and the shared expert are
// optional. If it does not suit the op, it returns false.
size_t RingExpertsScratchBytes(const RoutedExpertsOp& op);
bool TryRingExperts(const Queue& queue, const RoutedExpertsOp& op, Scratch scratch);

}  // namespace sluice::cuda
