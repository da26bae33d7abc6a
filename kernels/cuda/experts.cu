// ExpertsOp.
//
// For a few tokens, each choice streams its expert's weights: one kernel does the norm, the gate
// and the up projection, and one the down projection and the sum. With more, choices are sorted by
// expert and go through two tiled products, so that an expert is read once for many tokens.

#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/linear.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/tile_stream.cuh"
#include "kernels/cuda/tiled_product.h"

namespace sluice::cuda {
namespace {

constexpr int kMaxStreamedTokens = 4;

// Choices are numbered through all tokens.
__device__ const ExpertChoice& ChoiceOf(const ExpertsOp& op, int choice) {
  return op.choices[choice / op.num_choices * op.choice_stride + choice % op.num_choices];
}

// A block takes some tiles of one choice.
template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 3)
    StreamGateUp(ExpertsOp op, int splits, Bf16* inner) {
  extern __shared__ uint4 shared[];
  __shared__ StagedNorm norm;
  const int cols = op.input.cols;
  if (blockIdx.x == 0) {
    PrefetchFloats(op.norm.scale, cols);
    PrefetchFloats(reinterpret_cast<const float*>(op.records), 2 * op.num_experts);
  }
  // In this order, so that the next kernel may read the choices as soon as it starts.
  AwaitEarlierKernels();
  LetNextKernelStart();

  Weight weight = op.gate_up;
  weight.data = op.records[ChoiceOf(op, blockIdx.y).expert];
  const int2 rows = RowsOfTile(weight, (blockIdx.x * kStreamWarps + Warp()) / splits, true);
  TileStream<Format> stream(weight, rows, Warp() % splits, splits);
  Bf16* x = reinterpret_cast<Bf16*>(shared);
  norm.Stage(static_cast<const float*>(op.input.data) + blockIdx.y / op.num_choices * cols, cols,
             op.norm, x);
  __syncthreads();

  const Bf16* const inputs[] = {Lane() < 4 ? x : nullptr};
  float4 sums[1] = {};
  stream.Multiply(inputs, sums);
  if (SumOverWarps<kStreamWarps>(sums, splits) && Lane() % 4 == 0 && rows.x < op.down.cols) {
    const float4 y = sums[0] * norm.Inverse(cols, op.norm);
    inner[blockIdx.y * op.down.cols + rows.x] = Silu(y.x) * y.z;
  }
}

// A block takes one tile of one token, with a warp for each choice.
template <class Format>
__global__ void __launch_bounds__(kMaxChoices* kWarpSize, 1)
    StreamDown(ExpertsOp op, const Bf16* inner) {
  LetNextKernelStart();
  const int number = blockIdx.y * op.num_choices + Warp();
  const ExpertChoice& choice = ChoiceOf(op, number);
  const float share = __ldcg(&choice.weight);
  Weight weight = op.down;
  weight.data = op.records[__ldcg(&choice.expert)] + WeightBytes(op.gate_up);
  const int2 rows = RowsOfTile(weight, blockIdx.x, false);
  TileStream<Format> stream(weight, rows, 0, 1);
  AwaitEarlierKernels();

  const Bf16* const inputs[] = {Lane() < 4 ? inner + number * weight.cols : nullptr};
  float4 sums[1] = {};
  stream.Multiply(inputs, sums);
  sums[0] = sums[0] * share;
  if (!SumOverWarps<kMaxChoices>(sums, op.num_choices) || Lane() % 4 != 0) return;
  float* output = static_cast<float*>(op.output.data) + blockIdx.y * weight.rows;
  atomicAdd(output + rows.x, sums[0].x);
  if (rows.y < weight.rows) atomicAdd(output + rows.y, sums[0].z);
}

struct Buffers {
  Buffers(const ExpertsOp& op, Scratch& scratch) {
    const size_t choices = static_cast<size_t>(op.input.rows) * op.num_choices;
    inner = scratch.Take<Bf16>(choices * op.down.cols);
    normed = scratch.Take<Bf16>(static_cast<size_t>(op.input.rows) * op.input.cols);
    outputs = scratch.Take<Bf16>(choices * op.input.cols);
    sorted_tokens = scratch.Take<int>(choices);
    sorted_choices = scratch.Take<int>(choices);
    tiles = scratch.Take<ExpertTile>(choices / 16 + op.num_experts);
  }

  Bf16* inner;
  Bf16* normed;
  Bf16* outputs;  // Of each choice.
  int* sorted_tokens;
  int* sorted_choices;
  ExpertTile* tiles;
};

// One block, with a thread for each expert. The order within an expert varies from run to run, but
// no result depends on it.
__global__ void __launch_bounds__(kMaxExperts)
    SortChoices(ExpertsOp op, Buffers buffers, int tile_tokens, int max_tiles) {
  using Scan = cub::BlockScan<int, kMaxExperts, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scans[2];
  __shared__ int next[kMaxExperts];
  LetNextKernelStart();
  const std::byte* record = threadIdx.x < op.num_experts ? op.records[threadIdx.x] : nullptr;
  next[threadIdx.x] = 0;
  __syncthreads();
  AwaitEarlierKernels();

  const int num_choices = op.input.rows * op.num_choices;
  const auto for_each_choice = [&](auto body) {
    for (int base = threadIdx.x; base < num_choices; base += 8 * kMaxExperts) {
      int experts[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (base + i * kMaxExperts < num_choices)
          experts[i] = ChoiceOf(op, base + i * kMaxExperts).expert;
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
  int first;
  int tile;
  int num_tiles;
  Scan(scans[0]).ExclusiveSum(count, first);
  Scan(scans[1]).ExclusiveSum(CeilDiv(count, tile_tokens), tile, num_tiles);
  next[threadIdx.x] = first;
  __syncthreads();
  for_each_choice([&](int choice, int expert) {
    const int entry = atomicAdd(&next[expert], 1);
    buffers.sorted_tokens[entry] = choice / op.num_choices;
    buffers.sorted_choices[entry] = choice;
  });
  for (int done = 0; done < count; done += tile_tokens) {
    buffers.tiles[tile++] = {record, first + done, min(tile_tokens, count - done)};
  }
  for (int i = num_tiles + threadIdx.x; i < max_tiles; i += kMaxExperts) buffers.tiles[i] = {};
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
    sum = sum + Unpack(As<uint2>(outputs + (blockIdx.x * op.num_choices + i) * cols + col)) *
                    op.choices[blockIdx.x * op.choice_stride + i].weight;
  }
  output = sum;
}

void RunStreamed(const Queue& queue, const ExpertsOp& op, Bf16* inner) {
  const int choices = op.input.rows * op.num_choices;
  const int tiles = op.gate_up.rows / kTileRows;
  const int splits = SplitsFor(queue, tiles * choices);
  WithFormat(op.gate_up.format, [&]<class Format>(Format) {
    Launch(queue, StreamGateUp<Format>,
           {dim3(CeilDiv(tiles * splits, kStreamWarps), choices), kStreamThreads,
            op.input.cols * sizeof(Bf16)},
           op, splits, inner);
    Launch(queue, StreamDown<Format>,
           {dim3(CeilDiv(op.down.rows, kTileRows), op.input.rows), op.num_choices * kWarpSize}, op,
           inner);
  });
}

void RunSorted(const Queue& queue, const ExpertsOp& op, const Buffers& buffers) {
  const int choices = op.input.rows * op.num_choices;
  const int per_expert = choices / op.num_experts;
  const int tile_tokens = per_expert < 8 ? 16 : (per_expert < 48 ? 32 : 64);
  const int max_tiles = std::min(choices / tile_tokens + op.num_experts, choices);
  RunNormalize(queue, op.input, op.norm, buffers.normed);
  Launch(queue, SortChoices, {1, kMaxExperts}, op, buffers, tile_tokens, max_tiles);
  Run(queue, TiledProduct{.weight = op.gate_up,
                          .tile_tokens = tile_tokens,
                          .num_tiles = max_tiles,
                          .input = buffers.normed,
                          .output = buffers.inner,
                          .output_cols = op.down.cols,
                          .tiles = buffers.tiles,
                          .input_rows = buffers.sorted_tokens,
                          .gated = true});
  Run(queue, TiledProduct{.weight = op.down,
                          .tile_tokens = tile_tokens,
                          .num_tiles = max_tiles,
                          .input = buffers.inner,
                          .output = buffers.outputs,
                          .output_cols = op.down.rows,
                          .tiles = buffers.tiles,
                          .record_offset = WeightBytes(op.gate_up),
                          .output_rows = buffers.sorted_choices});
  constexpr int kThreads = 256;
  Launch(queue, AddChoices, {dim3(op.input.rows, CeilDiv(op.input.cols, 4 * kThreads)), kThreads},
         op, buffers.outputs);
}

}  // namespace

size_t ScratchBytes(const Queue&, const ExpertsOp& op) { return MeasureScratch<Buffers>(op); }

void Run(const Queue& queue, const ExpertsOp& op, Scratch scratch) {
  const Buffers buffers(op, scratch);
  if (op.input.rows <= kMaxStreamedTokens) {
    RunStreamed(queue, op, buffers.inner);
  } else {
    RunSorted(queue, op, buffers);
  }
}

}  // namespace sluice::cuda
