// ExpertsOp. With more than a few tokens, choices are sorted by expert and go through two products,
// streamed or tiled, so that an expert is read once for many tokens.

#include <algorithm>

#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/moe/streamed_experts.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/warp.cuh"
#include "kernels/ops/fused.h"

namespace sluice::cuda {
namespace {

using Output = TiledProduct::Output;

// For slabs, unless experts have many tokens. Smaller tiles leave room for more stages.
constexpr int kBatchTileTokens = 64;

// Whether the first tiled product can apply the activation, and leave its result in the order in
// which the second unpacks its weight.
bool FusesActivation(const ExpertsOp& op) {
  return !op.is_split() && (op.gate_up.format == op.down.format ||
                            (IsGgufFormat(op.gate_up.format) && IsGgufFormat(op.down.format)));
}

// Where it streams. The rings' scratch has room for that.
size_t InnerSize(const RoutedExpertsOp& op) {
  return static_cast<size_t>(op.experts.input.rows) *
         (op.experts.num_choices + op.shared.num_choices) * op.experts.down.cols;
}

struct Buffers {
  Buffers(const Queue& queue, const ExpertsOp& op, Scratch& scratch) : sorted(op, scratch) {
    const size_t choices = static_cast<size_t>(op.input.rows) * op.num_choices;
    inner = scratch.Take<Bf16>(choices * ArrangedCols(op.down.cols));
    normed = scratch.Take<Bf16>(static_cast<size_t>(op.input.rows) * ArrangedCols(op.input.cols));
    outputs = scratch.Take<Bf16>(choices * op.input.cols);
    unfused = scratch.Take<Bf16>(FusesActivation(op) ? 0 : 3 * choices * op.down.cols);
    size_t most = 0;
    for (const Weight& weight : {op.gate_up, op.up, op.down})
      most = std::max(most, PartialFloats(queue, weight.format, kBatchTileTokens));
    partials = scratch.Take<float>(most);
  }

  SortedChoices sorted;
  Bf16* inner;
  Bf16* normed;
  Bf16* outputs;  // Of each entry.
  Bf16* unfused;  // The gates and the ups, and then what the activation makes of them.
  float* partials;
};

// A thread takes eight columns of one token, and each lane looks up one choice.
__global__ void AddChoices(ExpertsOp op, const int* entries, const Bf16* outputs) {
  constexpr int kAtOnce = 9;
  BeginKernel();
  const size_t cols = op.input.cols;
  const int own = min(Lane(), op.num_choices - 1);
  const int own_entry = Lane() == own ? entries[blockIdx.x * op.num_choices + own] : -1;
  const float own_weight = op.choices[blockIdx.x * op.choice_stride + own].weight;
  const int wanted = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
  const int col = wanted < cols ? wanted : 0;
  float4* output = &As<float4>(TokenRow<float>(op.output, blockIdx.x) + col);
  float4 low = output[0];
  float4 high = output[1];
  for (int base = 0; base < op.num_choices; base += kAtOnce) {
    uint4 results[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int entry = __shfl_sync(kAllLanes, own_entry, base + i);
      results[i] = entry >= 0 ? __ldcs(&As<uint4>(outputs + entry * cols + col)) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float weight = __shfl_sync(kAllLanes, own_entry >= 0 ? own_weight : 0, base + i);
      low = low + Unpack(uint2{results[i].x, results[i].y}) * weight;
      high = high + Unpack(uint2{results[i].z, results[i].w}) * weight;
    }
  }
  if (wanted < cols) output[0] = low, output[1] = high;
}

// Where a sum is cut changes its rounding, and a token's tile decides that.
int MostSplits(const Queue& queue, const ExpertsOp& op, const Weight& weight) {
  constexpr int kLeastSplitCols = 1024;
  const bool may = TakesSlabs(queue, weight.format) && op.input.rows <= kMostOrderedTokens;
  return may ? std::clamp(weight.cols / kLeastSplitCols, 1, 8) : 1;
}

// Computes the down projection's input with one kernel for each of its steps. `product` is that of
// gate_up.
const void* ComputeInnerUnfused(const Queue& queue, const ExpertsOp& op, const Buffers& buffers,
                                TiledProduct product) {
  const int choices = op.input.rows * op.num_choices;
  const size_t size = static_cast<size_t>(choices) * op.down.cols;
  Bf16* ups = buffers.unfused + (op.is_split() ? size : op.down.cols);
  product.form = Output::kBF16;
  product.output = buffers.unfused;
  product.output_cols = op.gate_up.rows;
  Run(queue, product);
  if (op.is_split()) {
    product.weight = op.up;
    product.input = PrepareTiledInput(queue, op.input, op.norm, op.up.format, buffers.normed);
    product.output = ups;
    product.splits = MostSplits(queue, op, op.up);
    product.record_offset = op.up_offset();
    if (op.biased) product.bias_offset += op.down.cols * sizeof(float);
    Run(queue, product);
  }
  const Activations inner{buffers.unfused + 2 * size, FloatType::kBF16, choices, op.down.cols};
  RunActivate(queue, op.activation, buffers.unfused, ups, op.gate_up.rows, inner);
  return PrepareTiledInput(queue, inner, {}, op.down.format, buffers.inner);
}

int TileTokens(const Queue& queue, const ExpertsOp& op) {
  const int tokens = op.input.rows;
  if (!queue.warpgroup_mma)
    return TileShapeFor(queue, std::min(2 * tokens * op.num_choices / op.num_experts, tokens))
        .tokens;
  if (tokens > kMostOrderedTokens &&
      3 * tokens * op.num_choices > kBatchTileTokens * op.num_experts)
    return kMaxTileTokens;
  return std::min(CeilDiv(tokens, kLeastExpertTile) * kLeastExpertTile, kBatchTileTokens);
}

void RunTiled(const Queue& queue, const ExpertsOp& op, const Buffers& buffers) {
  const int choices = op.input.rows * op.num_choices;
  int tile_tokens = TileTokens(queue, op);
  for (const Weight& weight : {op.gate_up, op.up, op.down})
    tile_tokens = std::min(tile_tokens, MostTileTokens(queue, weight));
  const bool by_slabs = TakesSlabs(queue, op.gate_up.format);
  if (!by_slabs) RunNormalize(queue, op.input, op.norm, buffers.normed);
  RunSort(queue, op, buffers.sorted, tile_tokens, by_slabs ? buffers.normed : nullptr);
  TiledProduct product{.weight = op.gate_up,
                       .tile_tokens = tile_tokens,
                       .num_tiles = std::min(choices / tile_tokens + op.num_experts, choices),
                       .input = buffers.normed,
                       .form = Output::kNextInput,
                       .output = buffers.inner,
                       .output_cols = op.down.cols,
                       .activation = op.activation,
                       .splits = MostSplits(queue, op, op.gate_up),
                       .partials = buffers.partials,
                       .tiles = buffers.sorted.tiles,
                       .tile_count = buffers.sorted.tile_count,
                       .input_rows = buffers.sorted.tokens,
                       .bias_offset = op.biased ? op.gate_up_bias_offset() : 0};
  if (FusesActivation(op)) Run(queue, product);
  product.input =
      FusesActivation(op) ? buffers.inner : ComputeInnerUnfused(queue, op, buffers, product);
  product.weight = op.down;
  product.form = Output::kBF16;
  product.output = buffers.outputs;
  product.output_cols = op.down.rows;
  product.splits = MostSplits(queue, op, op.down);
  product.record_offset = op.down_offset();
  product.input_rows = nullptr;
  product.bias_offset = op.biased ? op.down_bias_offset() : 0;
  product.has_tiles_early = true;
  Run(queue, product);
}

}  // namespace

void RunAddChoices(const Queue& queue, const ExpertsOp& op, const int* entries,
                   const void* outputs) {
  constexpr int kThreads = 128;
  Launch(queue, AddChoices, {dim3(op.input.rows, CeilDiv(op.input.cols, 8 * kThreads)), kThreads},
         op, entries, static_cast<const Bf16*>(outputs));
}

size_t ScratchBytes(const Queue& queue, const ExpertsOp& op) {
  Scratch scratch;
  [[maybe_unused]] const Buffers buffers(queue, op, scratch);
  return std::max(scratch.used(), RingExpertsScratchBytes({.experts = op}));
}

size_t ScratchBytes(const Queue& queue, const RoutedExpertsOp& op) {
  return std::max(
      LargestOverSimpleOps(op, [&](const auto& simple) { return ScratchBytes(queue, simple); }),
      RingExpertsScratchBytes(op));
}

void Run(const Queue& queue, const RoutedExpertsOp& op, Scratch scratch) {
  if (!CanGroup(queue, op.experts) && CanStream(op) && CanRouteInStream(op.route))
    return RunStreamedExperts(queue, op, scratch.Take<Bf16>(InnerSize(op)));
  if (TryRingExperts(queue, op, scratch)) return;
  ForEachSimpleOp(op, [&](const auto& simple) { Run(queue, simple, scratch); });
}

void Run(const Queue& queue, const ExpertsOp& op, Scratch scratch) {
  const RoutedExpertsOp alone{.experts = op};
  if (!CanStream(alone) && TryRingExperts(queue, alone, scratch)) return;
  const Buffers buffers(queue, op, scratch);
  if (CanGroup(queue, op)) return RunGroupedExperts(queue, op, buffers.inner);
  if (CanStream(alone)) return RunStreamedExperts(queue, alone, buffers.inner);
  if (CanStreamSorted(queue, op)) {
    RunSort(queue, op, buffers.sorted, SortedStream::kTokens);
    Run(queue, op, SortedStream{buffers.sorted, buffers.normed, buffers.inner, buffers.outputs});
  } else {
    RunTiled(queue, op, buffers);
  }
  RunAddChoices(queue, op, buffers.sorted.entries, buffers.outputs);
}

}  // namespace sluice::cuda
