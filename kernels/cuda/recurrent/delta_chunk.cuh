// The delta net over chunks of 32 tokens, as matrix products.
//
// With G the running sum of the log decays in a chunk, and S the state before it:
//   A[i][j] = beta[i] (k[i] . k[j]) exp(G[i] - G[j]) for j < i      solve = (I + A)^-1 diag(beta)
//   attend[i][j] = (q[i] . k[j]) exp(G[i] - G[j]) for j <= i
//   D = solve (V - exp(G) K S^T)              output = exp(G) Q S^T + attend D
//   S = exp(G[last]) S + (exp(G[last] - G) D)^T K
// The first two lines do not depend on S, so all chunks do them at once. The rest is a scan.
#pragma once

#include "kernels/cuda/recurrent/delta_net.cuh"

namespace sluice::cuda {

constexpr int kChunkTokens = 32;

constexpr int kPanelColumns = 64;

// A matrix as warpgroup products take it: panels of columns, in whose rows the pieces of 16 bytes
// are permuted. That also spreads a column over the banks.
template <int kRows, int kColumns>
struct alignas(16) Swizzled {
  __device__ Bf16& operator()(unsigned row, unsigned col) {
    return panels[col / kPanelColumns][row][col % kPanelColumns ^ row % 8 * 8];
  }
  __device__ uint32_t AddressOf(int row, int col) const {
    return SharedAddress(&const_cast<Swizzled&>(*this)(row, col));
  }

  Bf16 panels[kColumns / kPanelColumns][kRows][kPanelColumns];
};

// Chunks are copied to shared memory as they are. Tokens past a segment's end are zeros that do not
// decay.
using KeyChunk = Swizzled<2 * kChunkTokens, kDeltaDim>;  // The rows of k, then those of q.

// The columns of solve, then those of attend.
using MixingMatrices = Swizzled<kChunkTokens, 2 * kChunkTokens>;

struct Mixing {
  MixingMatrices matrices;
  float decay_from_start[kChunkTokens];
  float decay_to_end[kChunkTokens];
};

struct ValueChunk {
  Swizzled<kChunkTokens, kDeltaDim> v;
  Mixing mixing;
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

inline int CountChunks(const Batch& batch) {
  return (batch.num_tokens - batch.num_decodes) / kChunkTokens + batch.num_segments -
         batch.num_decodes;
}

struct Place {
  SequenceSpan span;
  int state;  // From which the span starts.
  int first_row;
  int length;  // 0 or less in a gap of the numbering.
};

__device__ inline Place Locate(const Batch& batch, int chunk) {
  int low = batch.num_decodes;
  for (int high = batch.num_segments; high - low > 1;) {
    const int middle = (low + high) / 2;
    (FirstChunkOf(batch, middle) <= chunk ? low : high) = middle;
  }
  const Segment segment = batch.segments[low];
  const SequenceSpan span = batch.spans[batch.span_of_row[segment.first_row]];
  const int skipped = (chunk - FirstChunkOf(batch, low)) * kChunkTokens;
  return {span, batch.segments[span.first_segment].from_state, segment.first_row + skipped,
          min(kChunkTokens, segment.length - skipped)};
}

// sums += a * (32 rows of the matrix from `row`, over 16 columns from `col`)^T
template <class Matrix>
__device__ void MmaRows(float4 (&sums)[kChunkTokens / 8], uint4 a, const Matrix& matrix, int row,
                        int col) {
#pragma unroll
  for (int n = 0; n < kChunkTokens / 16; ++n) {
    const uint4 b = LoadMatrices(
        matrix.AddressOf(row + 16 * n + Lane() / 16 * 8 + Lane() % 8, col + Lane() / 8 % 2 * 8));
    Mma(sums[2 * n], a, b.x, b.y);
    Mma(sums[2 * n + 1], a, b.z, b.w);
  }
}

using Square = float[kChunkTokens][kChunkTokens];

// With four warps: the rows of k, and those of q, times the first rows of `keys`.
__device__ void MultiplyByKeys(const KeyChunk& both, const auto& keys, Square (&products)[2]) {
  float4 sums[kChunkTokens / 8] = {};
#pragma unroll
  for (int col = 0; col < kDeltaDim; col += 16) {
    const uint4 left =
        LoadMatrices(both.AddressOf(16 * Warp() + Lane() % 16, col + Lane() / 16 * 8));
    MmaRows(sums, left, keys, 0, col);
  }
#pragma unroll
  for (int n = 0; n < kChunkTokens / 8; ++n) {
    float* at = &products[Warp() / 2][Warp() % 2 * 16 + Lane() / 4][8 * n + Lane() % 4 * 2];
    As<float2>(at) = {sums[n].x, sums[n].y};
    As<float2>(at + 8 * kChunkTokens) = {sums[n].z, sums[n].w};
  }
}

// Makes solve of A. With one warp, of which a lane takes a column, and has that token's beta.
__device__ inline void Invert(const Square& a, float beta, MixingMatrices& matrices) {
  const int j = Lane();
  __syncwarp();
  float column[kChunkTokens];
#pragma unroll
  for (int i = 0; i < kChunkTokens; ++i) {
    column[i] = i == j ? beta : 0;
#pragma unroll
    for (int m = 0; m < i; ++m) column[i] -= a[i][m] * column[m];
    matrices(i, j) = column[i];
  }
  __syncwarp();
}

void RunPrepareChunks(const Queue& queue, const DeltaNetOp& op, const Chunks& chunks);

}  // namespace sluice::cuda
