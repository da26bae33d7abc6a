// The contract of Kimi's delta attention. See kernels/ops/ops.h.
#pragma once

#include <cstddef>

#include "kernels/ops/batch.h"
#include "kernels/ops/tensor.h"

namespace sluice {

// A delta net with a decay for each element of the key. For each token of a sequence, in order, and
// each head h:
//   q = q / sqrt(sum(q^2) + 1e-6) / sqrt(head_dim), k = k / sqrt(sum(k^2) + 1e-6)
//   S[:, i] *= exp(lower_bound * sigmoid(exp(a_log[h]) * (forget[i] + dt_bias[i])))
//   S += sigmoid(beta[h]) * (v - S k) k^T
//   output = norm(S q) * sigmoid(gate)
struct KdaOp {
  static constexpr int kMaxHeadDim = 128;
  static constexpr float kL2Epsilon = 1e-6F;
  // Beside a longer one, the products of all but the decodes may take native operands.
  static constexpr int kLongestExactSpan = 256;

  SLUICE_HOST_DEVICE int width() const { return num_heads * head_dim; }
  SLUICE_HOST_DEVICE float* state(size_t block, int head) const {
    return states + (block * num_heads + head) * head_dim * head_dim;
  }

  Batch batch;
  Activations qkv;     // Native, after the convolution: all heads of q, then of k and of v.
  Activations forget;  // Native [tokens, width]
  Activations betas;   // FP32 [tokens, num_heads]
  Activations gates;   // Native [tokens, width]
  int num_heads = 0;
  int head_dim = 0;  // A multiple of 8.
  const float* a_log = nullptr;
  const float* dt_bias = nullptr;  // [width]
  float lower_bound = 0;
  RmsNorm norm;             // Over one head.
  float* states = nullptr;  // [block][head][value][key]
  Activations output;       // Native [tokens, width]
};

}  // namespace sluice
