// Reading a StoredLinear that is in_gguf_blocks.
#pragma once

#include "kernels/formats/gguf/planes.h"
#include "model_files/quantisation/stored_linear.h"

namespace sluice {

// Writes what a plane has of `rows` rows from `first`. The part can stay packed.
void ReadGgufPlane(const StoredLinear& linear, Plane plane, int first, int rows, std::byte* out);

std::vector<float> ReadGgufDecoded(const StoredLinear& linear, int first, int rows);

}  // namespace sluice
