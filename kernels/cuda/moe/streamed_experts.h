// ExpertsOp for when an expert gets only a few tokens.
#pragma once

#include "kernels/cuda/moe/sort.h"

namespace sluice::cuda {

bool CanStream(const ExpertsOp& op);
bool CanRouteInStream(const RouteOp& op);
// `inner` has room for BF16 [tokens * num_choices][down.cols]. With a `route`, it is a
// RoutedExpertsOp.
void RunStreamedExperts(const Queue& queue, const ExpertsOp& op, void* inner,
                        const RouteOp& route = {});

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

}  // namespace sluice::cuda
