// The parts of LinearOp.
#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/ops.h"

namespace sluice::cuda {

// The whole op in one kernel, for a few tokens.
constexpr int kMaxSkinnyTokens = 16;
bool SkinnyLinearFusesNorm(const LinearOp& op);
void RunSkinnyLinear(const Queue& queue, const LinearOp& op);

// output = input * weight^T, or with `add`, output += that. By cuBLASLt.
constexpr size_t kBlasWorkspaceBytes = size_t{32} << 20;
void RunBlasProduct(const Queue& queue, const Activations& input, const Weight& weight,
                    const Activations& output, bool add, std::byte* workspace);

}  // namespace sluice::cuda
