// The spellings of a linear layer's weight: plain, Qwen's FP8, ModelOpt and compressed-tensors.
#pragma once

#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/config.h"
#include "kernels/weight.h"

namespace sluice {

// A weight as the checkpoint holds it. Its format comes from its own tensors, since one checkpoint
// may mix several.
struct StoredLinear {
  // Checks the tensors of `module`. Throws an Error if they are not such a matrix.
  static StoredLinear Find(const Checkpoint& checkpoint, const std::string& module, int rows,
                           int cols);
  // Matrix `index` of a tensor of shape [count, rows, cols].
  static StoredLinear Slice(const StoredTensor& stack, int index, int count, int rows, int cols);

  // Each reads one part of the record that Weight describes.
  void ReadElements(int first_row, int rows, std::byte* out) const;
  void ReadBlockScales(std::byte* out) const;
  void ReadRowScales(float* out) const;
  // Reads rows as plain numbers.
  std::vector<float> ReadDecoded(int first_row, int rows) const;

  Weight shape;  // Without data.
  const StoredTensor* elements = nullptr;
  uint64_t offset = 0;  // Into `elements`, in bytes.
  const StoredTensor* block_scales = nullptr;
  const StoredTensor* row_scales = nullptr;  // One for each row, or one for all.
  bool divides = false;                      // By the row scale, rather than multiplying.
};

// Throws an Error, naming it, if the config describes a quantisation that StoredLinear would
// misread.
void RefuseUnknownQuantisation(const Config& config);

}  // namespace sluice
