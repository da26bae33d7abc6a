// The delta net over chunks of 32 tokens, as matrix products.
//
// With G the running sum of the log decays in a chunk, and S the state before it:
//   A[i][j] = beta[i] (k[i] . k[j]) exp(G[i] - G[j]) for j < i      solve = (I + A)^-1 diag(beta)
//   attend[i][j] = (q[i] . k[j]) exp(G[i] - G[j]) for j <= i
//   D = solve (V - exp(G) K S^T)              output = exp(G) Q S^T + attend D
//   S = exp(G[last]) S + (exp(G[last] - G) D)^T K
// The first two lines do not depend on S, so all chunks do them at once. The rest is a scan.
#pragma once

#include "kernels/cuda/delta_net.cuh"

namespace sluice::cuda {

constexpr int kChunkTokens = 32;

// Both are copied to shared memory as they are, so their rows are padded to spread over the banks.
// Tokens past a segment's end are zeros that do not decay.
struct alignas(16) KeyChunk {
  Bf16 q[kChunkTokens][kDeltaDim + 8];
  Bf16 k[kChunkTokens][kDeltaDim + 8];
};

struct alignas(16) ValueChunk {
  Bf16 v[kChunkTokens][kDeltaDim + 8];
  Bf16 solve[kChunkTokens][kChunkTokens + 8];
  Bf16 attend[kChunkTokens][kChunkTokens + 8];
  float decay_from_start[kChunkTokens];
  float decay_to_end[kChunkTokens];
};

struct Chunks {
  Chunks(const DeltaNetOp& op, Scratch& scratch) {
    const size_t count = op.batch.num_tokens / kChunkTokens + op.batch.num_segments;
    keys = scratch.Take<KeyChunk>(count * op.num_key_heads);
    values = scratch.Take<ValueChunk>(count * op.num_value_heads);
  }

  KeyChunk* keys;      // [chunk][key head]
  ValueChunk* values;  // [chunk][value head]
};

// Each segment starts a chunk. This numbering leaves gaps, but needs no prefix sum.
__device__ inline int FirstChunkOf(const Batch& batch, int segment) {
  return (batch.segments[segment].first_row - batch.num_decodes) / kChunkTokens + segment -
         batch.num_decodes;
}

// The B operands for 16 rows of a matrix as columns of the product, over 16 of its columns.
template <int kStride>
__device__ uint4 LoadRows(const Bf16 (*matrix)[kStride], int row, int col) {
  return LoadMatrices(
      SharedAddress(&matrix[row + Lane() / 16 * 8 + Lane() % 8][col + Lane() / 8 % 2 * 8]));
}

// sums += a * (32 rows of the matrix, from column `col`)^T
template <int kStride>
__device__ void MmaRows(float4 (&sums)[kChunkTokens / 8], uint4 a, const Bf16 (*matrix)[kStride],
                        int col) {
#pragma unroll
  for (int n = 0; n < kChunkTokens / 16; ++n) {
    const uint4 b = LoadRows(matrix, 16 * n, col);
    Mma(sums[2 * n], a, b.x, b.y);
    Mma(sums[2 * n + 1], a, b.z, b.w);
  }
}

void RunPrepareChunks(const Queue& queue, const DeltaNetOp& op, const Chunks& chunks);

}  // namespace sluice::cuda
