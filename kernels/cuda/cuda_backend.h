#pragma once

#include <memory>

#include "kernels/backend.h"

namespace sluice::cuda {

// Throws an Error if the GPU cannot be used.
std::unique_ptr<Backend> CreateBackend(int gpu);

}  // namespace sluice::cuda
