// The spellings of a linear layer's weight: plain, Qwen's FP8, ModelOpt, compressed-tensors,
// those of INT4, and GGUF's blocks.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/formats/weight.h"
#include "model_files/checkpoint.h"
#include "model_files/config.h"
#include "model_files/quantisation/stored_int4.h"
#include "model_files/slice.h"

namespace sluice {

// A weight as the checkpoint holds it. Its format comes from its own tensors, since one checkpoint
// may mix several.
struct StoredLinear {
  static bool Exists(const Checkpoint& checkpoint, const std::string& module);
  // Checks the tensors of `module`. Throws an Error if they are not such a matrix.
  static StoredLinear Find(const Checkpoint& checkpoint, const std::string& module, int rows,
                           int cols);
  // The first matrix of a plain tensor of shape [count, rows, cols], or if it is transposed, of
  // shape [count, cols, rows].
  static StoredLinear First(const StoredTensor& stack, int count, int rows, int cols,
                            bool transposed = false);
  // Likewise, of elements of shape [count, rows, cols / 32, 16] and their scales.
  static StoredLinear FirstMxfp4(const StoredTensor& blocks, const StoredTensor& scales, int count,
                                 int rows, int cols);

  // Some of a whole matrix. Only a part with the first column has the bias: the others read zeros.
  StoredLinear Part(Slice rows, Slice cols) const;
  // A part stays packed if it starts at multiples of these, and the kernels take its width.
  int row_block() const { return InfoOf(shape.format).block_rows; }
  int col_block() const;
  bool CanStayPacked() const;

  // Whether its rows can be read a few at a time. If not, all are read at once.
  bool in_order() const { return !transposed && !interleaved; }

  // Each reads one part of the record that Weight describes. An INT4 `group` divides its own.
  void ReadElements(int first, int rows, std::byte* out) const;
  void ReadBlockScales(int group, std::byte* out) const;
  void ReadRowScales(float* out) const;
  void ReadBias(float* out) const;
  // Reads rows as plain numbers.
  std::vector<float> ReadDecoded(int first, int rows) const;

  Weight shape;  // Without data.
  // Where it lies in the whole matrix, which has this many rows and columns more.
  int first_row = 0;
  int first_col = 0;
  int more_rows = 0;
  int more_cols = 0;
  const StoredTensor* elements = nullptr;
  int index = 0;  // Of the matrix, where the tensors hold several.
  const StoredTensor* block_scales = nullptr;
  const StoredTensor* row_scales = nullptr;  // One for each row, or one for all.
  bool divides = false;                      // By the row scale, rather than multiplying.
  const StoredTensor* bias = nullptr;        // An expert's, which goes into its record.
  std::optional<StoredInt4> int4;
  bool in_gguf_blocks = false;  // Then gguf/stored_blocks.h reads its planes.
  bool transposed = false;
  bool interleaved =
      false;  // The file's even rows are the first half, and its odd ones the second.
};

// Weights that become one matrix, one below the other.
using Stack = std::vector<StoredLinear>;

// Throws an Error, naming it, if the config describes a quantisation that StoredLinear would
// misread.
void RefuseUnknownQuantisation(const Config& config);
Int4Conventions ReadInt4Conventions(const Config& config);

}  // namespace sluice
