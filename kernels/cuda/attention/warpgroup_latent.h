// Hopper's form of LatentAttentionOp, for many tokens with many heads.
#pragma once

#include "kernels/cuda/runtime/queue.h"
#include "kernels/ops/latent.h"

namespace sluice::cuda {

bool TakesWarpgroups(const Queue& queue, const LatentAttentionOp& op);
void RunWithWarpgroups(const Queue& queue, const LatentAttentionOp& op);

}  // namespace sluice::cuda
