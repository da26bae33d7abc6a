// The spellings of a layer's experts. Finding them checks the headers, and reads no weight.
#pragma once

#include <string>
#include <vector>

#include "model_files/quantisation/stored_linear.h"

namespace sluice {

// What one record of an ExpertsOp is read from. Either all of its parts have a bias, or none.
struct StoredExpert {
  int inner() const { return down.front().shape.cols; }
  // Some of its inner units. The parts' outputs sum to its own.
  StoredExpert Part(Slice inner) const;

  Stack gate_up;
  Stack down;
};

struct ExpertSize {
  int hidden = 0;
  int inner = 0;
};

// A gated MLP whose projections are the modules gate_proj, up_proj and down_proj under `module`, or
// w1, w3 and w2, or as Granite has them, input_linear with the gate above the up, and
// output_linear.
StoredExpert FindExpert(const Checkpoint& checkpoint, const std::string& module, ExpertSize size);

// Experts that are numbered modules, or slices of the tensors gate_up_proj and down_proj, or of
// Granite's input_linear and output_linear beside `module`.
std::vector<StoredExpert> FindExperts(const Checkpoint& checkpoint, const std::string& module,
                                      int count, ExpertSize size);

// The experts of each token, from a table of I64 or I32. Throws an Error unless they are distinct
// and valid.
std::vector<int32_t> ReadFixedExperts(const StoredTensor& table, int num_experts);

// gpt-oss's: slices with biases, in MXFP4 or plain, whose gate and up rows alternate. GGUF has
// them apart.
std::vector<StoredExpert> FindInterleavedExperts(const Checkpoint& checkpoint,
                                                 const std::string& module, int count,
                                                 ExpertSize size);

}  // namespace sluice
