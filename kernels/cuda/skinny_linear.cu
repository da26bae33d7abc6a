// LinearOp for up to 16 tokens, which is bound by reading the weights.
//
// A warp takes a tile of 16 weight rows and streams it from global memory straight into tensor-core
// operands, with the tokens as the product's columns. Several warps share a tile, each taking every
// so-manyth chunk of its columns, until the grid has enough bytes in flight to fill the memory bus.

#include <cstdlib>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/linear.h"
#include "kernels/cuda/warp.cuh"

namespace sluice::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTileRows = 16;
constexpr int kChunkCols = 32;  // 16 bytes for each of the four lanes of a row.
constexpr int kMaxFusedTokens = 4;
constexpr size_t kMaxFusedBytes = 40 << 10;
// Shifts each token's row to other banks.
constexpr int kStagePadding = 32;

size_t StageBytes(const LinearOp& op) {
  return op.input.rows * (op.input.cols + kStagePadding) * sizeof(Bf16);
}

// Writes input * scale to `stage`, and each warp's sum of squares. Dividing by the root of their
// mean commutes with the product, so it waits for the end and costs no second pass here.
__device__ void StageNormed(const LinearOp& op, Bf16* stage, float (*squares)[kWarps]) {
  const int cols = op.input.cols;
  for (int token = 0; token < op.input.rows; ++token) {
    const float* x = static_cast<const float*>(op.input.data) + token * cols;
    float sum = 0;
#pragma unroll 3
    for (int i = 4 * threadIdx.x; i < cols; i += 4 * kThreads) {
      const float4 v = As<float4>(x + i);
      sum += Dot(v, v);
      As<uint2>(stage + token * (cols + kStagePadding) + i) =
          Pack(v * As<float4>(op.norm.scale + i));
    }
    sum = WarpSum(sum);
    if (Lane() == 0) squares[token][Warp()] = sum;
  }
  __syncthreads();
}

__device__ void WriteResult(const LinearOp& op, int token, int col, float y) {
  const size_t at = static_cast<size_t>(token) * op.output.cols + col;
  if (op.output.type == FloatType::kBF16) {
    static_cast<Bf16*>(op.output.data)[at] = y;
  } else if (op.result == LinearOp::Result::kAdd) {
    // One addend for each element, so the order is fixed. It spares waiting for a load.
    atomicAdd(static_cast<float*>(op.output.data) + at, y);
  } else {
    static_cast<float*>(op.output.data)[at] = y;
  }
}

// `upper` and `lower` are a token's products with this lane's two weight rows.
__device__ void Finish(const LinearOp& op, int token, int2 rows, float upper, float lower) {
  const bool has_lower = rows.y < op.weight.rows;
  if (rows.x >= op.output.cols) return;
  if (op.bias != nullptr) {
    upper += op.bias[rows.x];
    if (has_lower) lower += op.bias[rows.y];
  }
  if (op.result == LinearOp::Result::kGated) {
    WriteResult(op, token, rows.x, Silu(upper) * lower);
  } else {
    WriteResult(op, token, rows.x, upper);
    if (has_lower) WriteResult(op, token, rows.y, lower);
  }
}

// Each warp keeps kDepth chunks in flight.
template <int kTokenTiles, int kDepth>
__global__ void __launch_bounds__(kThreads, kDepth > 4 ? 2 : 3)
    SkinnyLinear(LinearOp op, int splits, int prefetch) {
  extern __shared__ uint4 stage[];
  __shared__ float squares[kMaxFusedTokens][kWarps];
  __shared__ float4 partial[kWarps][kTokenTiles][kWarpSize];
  LetNextKernelStart();

  const int g = Lane() / 4;
  const int t = Lane() % 4;
  const int cols = op.weight.cols;
  const int tile = (blockIdx.x * kWarps + Warp()) / splits;
  // A gated tile pairs eight gate rows with their up rows, so that both meet in one lane.
  const int2 rows = op.result == LinearOp::Result::kGated
                        ? int2{tile * 8 + g, op.output.cols + tile * 8 + g}
                        : int2{tile * kTileRows + g, tile * kTileRows + 8 + g};
  const auto row_at = [&](int row) {
    return static_cast<const Bf16*>(op.weight.data) +
           static_cast<size_t>(min(row, op.weight.rows - 1)) * cols;
  };
  const Bf16* upper_row = row_at(rows.x);
  const Bf16* lower_row = row_at(rows.y);

  // A warp's chunks come in adjacent pairs, which make whole cache lines.
  const auto col_of = [&](int base, int i) {
    return base + (i / 2 * splits * 2 + i % 2) * kChunkCols;
  };
  const int first = Warp() % splits * 2 * kChunkCols + t * 8;
  const int stride = splits * kDepth * kChunkCols;
  uint4 upper[kDepth];
  uint4 lower[kDepth];
  const auto fetch = [&](int i, int col) {
    upper[i] = col < cols ? LoadStreaming(upper_row + col) : uint4{};
    lower[i] = col < cols ? LoadStreaming(lower_row + col) : uint4{};
  };
#pragma unroll
  for (int i = 0; i < kDepth; ++i) fetch(i, col_of(first, i));
  for (int col = stride + (Warp() % splits * 4 + t) * 64;
       col < min(cols, stride + prefetch * splits); col += splits * 256) {
    PrefetchLine(upper_row + col);
    PrefetchLine(lower_row + col);
  }
  AwaitEarlierKernels();

  const bool normed = op.norm.scale != nullptr;
  if (normed) StageNormed(op, reinterpret_cast<Bf16*>(stage), squares);
  const Bf16* x = normed ? reinterpret_cast<Bf16*>(stage) : static_cast<Bf16*>(op.input.data);
  const int x_stride = cols + (normed ? kStagePadding : 0);

  float4 sums[kTokenTiles] = {};
  for (int base = first; base - t * 8 < cols; base += stride) {
    uint4 b[kDepth][kTokenTiles];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
#pragma unroll
      for (int j = 0; j < kTokenTiles; ++j) {
        const int token = j * 8 + g;
        const int col = col_of(base, i);
        b[i][j] =
            token < op.input.rows && col < cols ? As<uint4>(x + token * x_stride + col) : uint4{};
      }
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
#pragma unroll
      for (int j = 0; j < kTokenTiles; ++j) {
        Mma(sums[j], {upper[i].x, lower[i].x, upper[i].y, lower[i].y}, b[i][j].x, b[i][j].y);
        Mma(sums[j], {upper[i].z, lower[i].z, upper[i].w, lower[i].w}, b[i][j].z, b[i][j].w);
      }
      fetch(i, col_of(base + stride, i));
    }
  }

#pragma unroll
  for (int j = 0; j < kTokenTiles; ++j) partial[Warp()][j][Lane()] = sums[j];
  __syncthreads();
  if (Warp() % splits != 0) return;
#pragma unroll
  for (int j = 0; j < kTokenTiles; ++j) {
    for (int other = 1; other < splits; ++other)
      sums[j] = sums[j] + partial[Warp() + other][j][Lane()];
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int token = j * 8 + 2 * t + odd;
      if (token >= op.input.rows) continue;
      float scale = 1;
      if (normed) {
        float total = 0;
        for (const float part : squares[token]) total += part;
        scale = rsqrtf(total / cols + op.norm.epsilon);
      }
      Finish(op, token, rows, scale * (odd ? sums[j].y : sums[j].x),
             scale * (odd ? sums[j].w : sums[j].z));
    }
  }
}

int Knob(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

}  // namespace

bool SkinnyLinearFusesNorm(const LinearOp& op) {
  return op.input.rows <= Knob("K_FUSE", kMaxFusedTokens) && StageBytes(op) <= kMaxFusedBytes;
}

void RunSkinnyLinear(const Queue& queue, const LinearOp& op) {
  const int tiles = CeilDiv(op.weight.rows, kTileRows);
  int splits = 1;
  while (splits < kWarps && tiles * splits < queue.num_multiprocessors * Knob("K_WARPS", 12))
    splits *= 2;
  const Grid grid{CeilDiv(tiles * splits, kWarps), kThreads,
                  op.norm.scale != nullptr ? StageBytes(op) : 0};
  const bool deep = grid.blocks.x <= queue.num_multiprocessors * Knob("K_DEEP", 0);
  Launch(queue,
         op.input.rows <= 8 ? (deep ? SkinnyLinear<1, 8> : SkinnyLinear<1, 4>) : SkinnyLinear<2, 4>,
         grid, op, splits, Knob("K_PREFETCH", 0));
}

}  // namespace sluice::cuda
