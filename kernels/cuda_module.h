// The symbols that the CUDA module exports.
#pragma once

#include "kernels/backend.h"

extern "C" {

// Called first: nothing else is safe to call unless the builds are the same.
[[gnu::visibility("default")]] const char* SluiceModuleBuildId();

// Returns null, with the cause in `error`, if the GPU cannot be used. `present` then tells a
// machine that has no GPU from one whose GPU is unusable.
[[gnu::visibility("default")]] sluice::Backend* SluiceCreateBackend(int gpu, std::string* error,
                                                                    bool* present);
}
