// Experts' jobs on TileKernels.
#pragma once

#include <span>

#include "kernels/cpu/cpu_ops.h"
#include "kernels/cpu/moe/expert.h"

namespace sluice::cpu {

bool CanUseTiles(const Cores& cores, const ExpertsOp& op);

// The scratch of so many jobs, with so many tokens in all.
size_t TiledJobsFloats(const ExpertsOp& op, size_t jobs, size_t tokens);
// Runs both stages of the jobs, of which there are some, on all threads.
void RunTiledJobs(const Cores& cores, std::span<const ExpertJob> jobs, float* scratch);

}  // namespace sluice::cpu
