// ExpertsOp. With more than a few tokens, choices are sorted by expert and go through two products,
// streamed or tiled, so that an expert is read once for many tokens.

#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/streamed_experts.h"
#include "kernels/cuda/tiled_product.h"
#include "kernels/cuda/warp.cuh"

namespace sluice::cuda {
namespace {

struct Buffers {
  Buffers(const ExpertsOp& op, Scratch& scratch) {
    const size_t choices = static_cast<size_t>(op.input.rows) * op.num_choices;
    inner = scratch.Take<Bf16>(choices * ArrangedCols(op.down.cols));
    normed = scratch.Take<Bf16>(static_cast<size_t>(op.input.rows) * ArrangedCols(op.input.cols));
    outputs = scratch.Take<Bf16>(choices * op.input.cols);
    sorted_tokens = scratch.Take<int>(choices);
    sorted_choices = scratch.Take<int>(choices);
    tiles = scratch.Take<ExpertTile>(choices / SortedStream::kTokens + op.num_experts);
    num_tiles = scratch.Take<int>(1);
  }

  Bf16* inner;
  Bf16* normed;
  Bf16* outputs;  // Of each choice.
  int* sorted_tokens;
  int* sorted_choices;
  ExpertTile* tiles;
  int* num_tiles;
};

// One block, with a thread for each expert. The order within an expert varies from run to run, but
// no result depends on it.
__global__ void __launch_bounds__(kMaxExperts)
    SortChoices(ExpertsOp op, Buffers buffers, int tile_tokens, int max_tiles) {
  using Scan = cub::BlockScan<int, kMaxExperts, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scans[2];
  __shared__ int next[kMaxExperts];
  LetNextKernelStart();
  next[threadIdx.x] = 0;
  __syncthreads();
  AwaitEarlierKernels();
  const std::byte* record = threadIdx.x < op.num_experts ? op.records[threadIdx.x] : nullptr;

  const int num_choices = op.input.rows * op.num_choices;
  const auto for_each_choice = [&](auto body) {
    for (int base = threadIdx.x; base < num_choices; base += 8 * kMaxExperts) {
      int experts[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (base + i * kMaxExperts < num_choices)
          experts[i] = op.choice(base + i * kMaxExperts).expert;
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (base + i * kMaxExperts < num_choices) body(base + i * kMaxExperts, experts[i]);
      }
    }
    __syncthreads();
  };
  for_each_choice([&](int, int expert) { atomicAdd(&next[expert], 1); });
  const int count = next[threadIdx.x];
  const int computed = record != nullptr ? count : 0;
  int first;
  int tile;
  int num_tiles;
  Scan(scans[0]).ExclusiveSum(count, first);
  Scan(scans[1]).ExclusiveSum(CeilDiv(computed, tile_tokens), tile, num_tiles);
  next[threadIdx.x] = first;
  __syncthreads();
  for_each_choice([&](int choice, int expert) {
    const int entry = atomicAdd(&next[expert], 1);
    buffers.sorted_tokens[entry] = choice / op.num_choices;
    buffers.sorted_choices[entry] = choice;
  });
  for (int done = 0; done < computed; done += tile_tokens) {
    buffers.tiles[tile++] = {record, first + done, min(tile_tokens, count - done)};
  }
  for (int i = num_tiles + threadIdx.x; i < max_tiles; i += kMaxExperts) buffers.tiles[i] = {};
  if (threadIdx.x == 0) *buffers.num_tiles = num_tiles;
}

// A thread takes four columns of one token.
__global__ void AddChoices(ExpertsOp op, const Bf16* outputs) {
  BeginKernel();
  const size_t cols = op.input.cols;
  const int col = 4 * (blockIdx.y * blockDim.x + threadIdx.x);
  if (col >= cols) return;
  float4& output = As<float4>(static_cast<float*>(op.output.data) + blockIdx.x * cols + col);
  float4 sum = output;
#pragma unroll 9
  for (int i = 0; i < op.num_choices; ++i) {
    const ExpertChoice choice = op.choices[blockIdx.x * op.choice_stride + i];
    const uint2 result = As<uint2>(outputs + (blockIdx.x * op.num_choices + i) * cols + col);
    if (op.records[choice.expert] != nullptr) sum = sum + Unpack(result) * choice.weight;
  }
  output = sum;
}

void RunTiled(const Queue& queue, const ExpertsOp& op, const Buffers& buffers) {
  const int choices = op.input.rows * op.num_choices;
  const TileShape shape =
      TileShapeFor(queue, std::min(2 * choices / op.num_experts, op.input.rows));
  const int max_tiles = std::min(choices / shape.tokens + op.num_experts, choices);
  const void* input =
      PrepareTiledInput(queue, op.input, op.norm, op.gate_up.format, buffers.normed);
  Launch(queue, SortChoices, {1, kMaxExperts}, op, buffers, shape.tokens, max_tiles);
  Run(queue, TiledProduct{.weight = op.gate_up,
                          .shape = shape,
                          .num_tiles = max_tiles,
                          .input = input,
                          .output = buffers.inner,
                          .output_cols = op.down.cols,
                          .tiles = buffers.tiles,
                          .input_rows = buffers.sorted_tokens,
                          .bias_offset = op.biased ? op.gate_up_bias_offset() : 0,
                          .gated = true,
                          .limit = op.limit});
  Run(queue, TiledProduct{.weight = op.down,
                          .shape = shape,
                          .num_tiles = max_tiles,
                          .input = buffers.inner,
                          .output = buffers.outputs,
                          .output_cols = op.down.rows,
                          .tiles = buffers.tiles,
                          .record_offset = op.down_offset(),
                          .output_rows = buffers.sorted_choices,
                          .bias_offset = op.biased ? op.down_bias_offset() : 0});
}

}  // namespace

size_t ScratchBytes(const Queue&, const ExpertsOp& op) { return MeasureScratch<Buffers>(op); }

void Run(const Queue& queue, const ExpertsOp& op, Scratch scratch) {
  const Buffers buffers(op, scratch);
  if (CanStream(op)) return RunStreamedExperts(queue, op, buffers.inner);
  if (CanStreamSorted(op)) {
    Launch(queue, SortChoices, {1, kMaxExperts}, op, buffers, SortedStream::kTokens, 0);
    Run(queue, op,
        SortedStream{buffers.tiles, buffers.num_tiles, buffers.sorted_tokens,
                     buffers.sorted_choices, buffers.inner, buffers.outputs});
  } else {
    RunTiled(queue, op, buffers);
  }
  constexpr int kThreads = 256;
  Launch(queue, AddChoices, {dim3(op.input.rows, CeilDiv(op.input.cols, 4 * kThreads)), kThreads},
         op, buffers.outputs);
}

}  // namespace sluice::cuda
