// ExpertsOp for a few tokens.
#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/ops.h"

namespace sluice::cuda {

bool CanStream(const ExpertsOp& op);
// `inner` has room for BF16 [tokens * num_choices][down.cols].
void RunStreamedExperts(const Queue& queue, const ExpertsOp& op, void* inner);

}  // namespace sluice::cuda
