// A vision tower that keeps nothing on the device. Its weights and the encoder cache are in host
// memory, and an op's weights are copied into the workspace just before it runs. With an expert
// cache, that workspace is borrowed from the slots, and only for the steps that have images.
#pragma once

#include "kernels/backend.h"

namespace sluice {

// All are null in a build that only measures.
struct TowerOnHost {
  Buffer weights;
  Buffer pinning;        // Of the weights. Without it, their copies are slower.
  Buffer encoder_cache;  // Staging memory, which ops use where it is.
};

// What one of its ops takes of the workspace, below its scratch.
size_t BorrowedBytes(Op op);

// Queues a program of such a tower's, with the copies.
void RunWithWeightsOnHost(const Program& program, Backend& backend);

}  // namespace sluice
