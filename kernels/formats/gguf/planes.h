// From a GGUF file's blocks to the planes of layout.h, and from those to numbers.
#pragma once

#include <span>

#include "kernels/formats/weight.h"

namespace sluice {

enum class Plane : uint8_t { kElements, kBlockScales, kHighBits };

// These take GGUF's own formats, and MXFP4, whose blocks it has too.
size_t FileBlockBytes(WeightFormat format);
// Writes what `plane` has of consecutive blocks.
void RepackBlocks(WeightFormat format, Plane plane, std::span<const std::byte> blocks,
                  std::byte* out);
// Writes the weights of consecutive blocks, by way of the planes.
void DecodeBlocks(WeightFormat format, std::span<const std::byte> blocks, float* out);

// DecodeRow, for GGUF's own formats.
void DecodeGgufRow(const Weight& weight, int row, float* out);

}  // namespace sluice
