// Whole rows of GGUF's formats, for cuBLASLt and for EmbedOp. A thread takes a part.

#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/linear/tile_layout.cuh"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 256;

// Calls write(the first column in the part, eight weights as two halves).
__device__ void ForEachPiece(const TileLayout& layout, const void* record, int row, int part,
                             auto write) {
  WithGgufWeights(layout.format, [&]<class Weights>(Weights) {
    const Part<Weights> own(
        PlaceInRecord<Weights>(layout, static_cast<const std::byte*>(record), row, part));
#pragma unroll
    for (int piece = 0; piece < 4; ++piece)
      write(8 * piece, own.Exact(piece, 0), own.Exact(piece, 1));
  });
}

// A warp's pieces pass through shared memory, so that each of its stores is whole lines.
__global__ void __launch_bounds__(kThreads)
    Widen(const __grid_constant__ TileLayout layout, const void* record, uint4* output) {
  __shared__ uint4 pieces[kThreads][5];
  LetNextKernelStart();
  const unsigned parts = layout.cols / kPartCols;
  const unsigned all = layout.rows * parts;
  const unsigned number = min(blockIdx.x * kThreads + threadIdx.x, all - 1);
  ForEachPiece(
      layout, record, number / parts, number % parts,
      [&](int col, float4 low, float4 high) { pieces[threadIdx.x][col / 8] = Pack(low, high); });
  __syncwarp();
  AwaitEarlierKernels();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const unsigned thread = Warp() * kWarpSize + 8 * i + Lane() / 4;
    if (const size_t part = blockIdx.x * kThreads + thread; part < all)
      output[4 * part + Lane() % 4] = pieces[thread][Lane() % 4];
  }
}

__global__ void __launch_bounds__(kThreads)
    Embed(const __grid_constant__ EmbedOp op, const __grid_constant__ TileLayout layout) {
  BeginKernel();
  const int row = op.TableRowOf(blockIdx.x);
  for (int part = threadIdx.x; part < layout.cols / kPartCols; part += kThreads) {
    float* to = TokenRow<float>(op.output, blockIdx.x) + part * kPartCols;
    ForEachPiece(layout, op.table.data, max(row, 0), part, [&](int col, float4 low, float4 high) {
      As<float4>(to + col) = row >= 0 ? low * op.scale : float4{};
      As<float4>(to + col + 4) = row >= 0 ? high * op.scale : float4{};
    });
  }
}

}  // namespace

void RunWidenGguf(const Queue& queue, const Weight& weight, void* output) {
  Launch(queue, Widen, {CeilDiv(weight.rows * (weight.cols / kPartCols), kThreads), kThreads},
         TileLayout(queue, weight, 0, 256), weight.data, static_cast<uint4*>(output));
}

void RunEmbedGguf(const Queue& queue, const EmbedOp& op) {
  Launch(queue, Embed, {op.output.rows, kThreads}, op, TileLayout(queue, op.table, 0, 256));
}

}  // namespace sluice::cuda
