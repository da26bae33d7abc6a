// The CUDA form of each op.
#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/ops.h"

namespace sluice::cuda {

void Run(const Queue& queue, const EmbedOp& op, Scratch scratch);
void Run(const Queue& queue, const GatherOp& op, Scratch scratch);
void Run(const Queue& queue, const LinearOp& op, Scratch scratch);
void Run(const Queue& queue, const AttentionOp& op, Scratch scratch);
void Run(const Queue& queue, const SampleOp& op, Scratch scratch);

size_t ScratchBytes(const Queue& queue, const LinearOp& op);
size_t ScratchBytes(const Queue& queue, const AttentionOp& op);
size_t ScratchBytes(const Queue& queue, const SampleOp& op);
inline size_t ScratchBytes(const Queue&, const EmbedOp&) { return 0; }
inline size_t ScratchBytes(const Queue&, const GatherOp&) { return 0; }

// Whether this build has kernels for the current GPU.
bool HasCodeForDevice();

}  // namespace sluice::cuda
