// The form of KdaOp for long spans. It takes those after the decodes, up to their norm.
#pragma once

#include "kernels/cuda/runtime/queue.h"
#include "kernels/ops/kda.h"

namespace sluice::cuda {

bool TakesChunks(const KdaOp& op);
void RunChunkedKda(const Queue& queue, const KdaOp& op, Scratch scratch);

}  // namespace sluice::cuda
