// The contracts of the ops for residuals that are more than one sum. All their rows are FP32.
#pragma once

#include <cstdint>

#include "kernels/ops/tensor.h"

namespace sluice {

// What comes between two sublayers of a model with manifold-constrained hyper-connections. It joins
// the first one's result to the residual's streams, and mixes the second one's input from them:
//   m = projection * (all streams of a token, RMS-normed together with no scale)
//   pre = sigmoid(scales[0] * m[0:4] + biases[0:4]) + epsilon
//   post = 2 * sigmoid(scales[1] * m[4:8] + biases[4:8])
//   C = softmax of each row of (scales[2] * m[8:24] + biases[8:24]) + epsilon
//   output = sum over i of pre[i] * stream[i]
// C's columns are then divided by their sums plus epsilon, and after that its rows and its columns
// in turn, until the columns have had `iterations` turns.
struct HyperConnectionOp {
  static constexpr int kStreams = 4;
  static constexpr int kCoefficients = kStreams + kStreams * kStreams;  // post, and C.
  static constexpr int kMixes = kStreams + kCoefficients;

  // Unless it is kNone, the branch is left zeroed, for the next sublayer to add to.
  enum class Join : uint8_t {
    kNone,
    kAdd,  // stream[j] += branch
    kMix,  // stream[j] = post[j] * branch + sum over i of C[i][j] * stream[i]
  };

  SLUICE_HOST_DEVICE int hidden_size() const { return streams.cols / kStreams; }

  Activations streams;  // [tokens, kStreams * hidden]
  Join join = Join::kNone;
  Activations branch;
  float* coefficients = nullptr;  // [tokens][kCoefficients]. The join's, and then the next one's.
  // kMixes. Or kStreams, for only pre, or 0 for the streams' mean.
  int num_mixes = 0;
  const float* projection = nullptr;  // [num_mixes][streams.cols]
  const float* scales = nullptr;
  const float* biases = nullptr;
  float norm_epsilon = 0;
  float epsilon = 0;
  int iterations = 0;
  Activations output;  // Without one, it only joins.
};

// Mixes a sublayer's input from the sums of the finished blocks of layers and the running sum.
// Their weights are the softmax of query . norm(each).
struct AttentionResidualOp {
  static constexpr int kMaxBlocks = 31;

  // The running sum comes last.
  SLUICE_HOST_DEVICE float* RowOf(int block, size_t token) const {
    return block < num_blocks ? blocks + (block * size_t{1} * sum.rows + token) * sum.cols
                              : static_cast<float*>(sum.data) + token * sum.cols;
  }

  float* blocks = nullptr;  // [block][tokens][hidden]
  int num_blocks = 0;
  Activations sum;
  RmsNorm norm;
  const float* query = nullptr;
  Activations output;
  bool ends_block = false;  // The sum then becomes one more block, and is left zeroed.
};

}  // namespace sluice
