// All of it is bound by latency. A block that sorts has a thread for each expert.

#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/linear/arrange.cuh"
#include "kernels/cuda/moe/sort.h"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMostSortBlocks = 48;
constexpr int kAtOnce = 4;
static_assert(kMostOrderedTokens * kMaxChoices <= kAtOnce * kMaxExperts);

__device__ const std::byte* OwnRecord(const ExpertsOp& op) {
  return threadIdx.x < op.num_experts ? op.records[threadIdx.x] : nullptr;
}

// Returns the first entry of the thread's expert, or -1. Block 0 also lists the tiles.
__device__ int PlaceExpert(const SortedChoices& sorted, const std::byte* record, int count,
                           int tile_tokens) {
  // Three sums in one: of entries, of full tiles, and of the others.
  using Scan = cub::BlockScan<uint64_t, kMaxExperts, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  if (record == nullptr) count = 0;
  const int full = count / tile_tokens;
  const int rest = count - full * tile_tokens;
  uint64_t before;
  uint64_t total;
  Scan(scan).ExclusiveSum(uint64_t{rest > 0} << 52 | static_cast<uint64_t>(full) << 28 | count,
                          before, total);
  const auto full_tiles = [](uint64_t sums) { return static_cast<int>(sums >> 28 & 0xFFFFFF); };
  const int first = before & 0xFFFFFFF;
  if (blockIdx.x == 0) {
    for (int i = 0; i < full; ++i)
      sorted.tiles[full_tiles(before) + i] = {record, first + i * tile_tokens, tile_tokens};
    if (rest > 0)
      sorted.tiles[full_tiles(total) + (before >> 52)] = {record, first + count - rest, rest};
    if (threadIdx.x == 0) *sorted.tile_count = full_tiles(total) + (total >> 52);
  }
  return record != nullptr ? first : -1;
}

// Calls body(choice, expert) for the block's share of the choices, and synchronises it.
template <class Body>
__device__ void ForEachChoice(const ExpertsOp& op, Body body) {
  const int num_choices = op.input.rows * op.num_choices;
  const int share = CeilDiv(num_choices, gridDim.x);
  const int end = min(static_cast<int>(blockIdx.x + 1) * share, num_choices);
  for (int base = blockIdx.x * share + threadIdx.x; base < end; base += kAtOnce * kMaxExperts) {
    int experts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (base + i * kMaxExperts < end) experts[i] = op.choice(base + i * kMaxExperts).expert;
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (base + i * kMaxExperts < end) body(base + i * kMaxExperts, experts[i]);
    }
  }
  __syncthreads();
}

// How often the block's share has the thread's expert.
__device__ int CountOwnChoices(const ExpertsOp& op, int* counts) {
  counts[threadIdx.x] = 0;
  __syncthreads();
  ForEachChoice(op, [&](int, int expert) { atomicAdd(&counts[expert], 1); });
  return counts[threadIdx.x];
}

__global__ void __launch_bounds__(kMaxExperts) CountChoices(ExpertsOp op, SortedChoices sorted) {
  __shared__ int counts[kMaxExperts];
  BeginKernel();
  sorted.counts[blockIdx.x * kMaxExperts + threadIdx.x] = CountOwnChoices(op, counts);
}

// The blocks take their counts from CountChoices.
__global__ void __launch_bounds__(kMaxExperts)
    SortMany(ExpertsOp op, SortedChoices sorted, int tile_tokens) {
  __shared__ int next[kMaxExperts];
  BeginKernel();
  const std::byte* record = OwnRecord(op);
  int count = 0;
  int in_earlier_blocks = 0;
#pragma unroll 8
  for (int block = 0; block < gridDim.x; ++block) {
    if (block == blockIdx.x) in_earlier_blocks = count;
    count += sorted.counts[block * kMaxExperts + threadIdx.x];
  }
  const int first = PlaceExpert(sorted, record, count, tile_tokens);
  next[threadIdx.x] = first >= 0 ? first + in_earlier_blocks : INT_MIN;
  __syncthreads();
  ForEachChoice(op, [&](int choice, int expert) {
    const int entry = atomicAdd(&next[expert], 1);
    if (entry >= 0) sorted.tokens[entry] = choice / op.num_choices;
    sorted.entries[choice] = max(entry, -1);
  });
}

// Block 0 sorts, by a mask of tokens for each expert. Each other block arranges a token.
template <class Format>
__global__ void __launch_bounds__(kMaxExperts, 2)
    SortFew(const __grid_constant__ ExpertsOp op, SortedChoices sorted, int tile_tokens,
            Bf16* arranged) {
  __shared__ uint32_t masks[kMostOrderedTokens / 32][kMaxExperts];
  __shared__ int firsts[kMaxExperts];
  LetNextKernelStart();
  if (blockIdx.x > 0) {
    if (blockIdx.x == 1) PrefetchFloats(op.norm.scale, op.input.cols);
    AwaitEarlierKernels();
    return ArrangeRow<Format>(op.input, op.norm, blockIdx.x - 1, arranged);
  }
  PrefetchFloats(reinterpret_cast<const float*>(op.records), 2 * op.num_experts);
  const int words = CeilDiv(op.input.rows, 32);
  for (int i = 0; i < words; ++i) masks[i][threadIdx.x] = 0;
  __syncthreads();
  AwaitEarlierKernels();

  const std::byte* record = OwnRecord(op);
  const auto for_each_choice = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int choice = i * kMaxExperts + threadIdx.x;
      const int token = choice / Divisor(op.num_choices);
      if (token < op.input.rows) body(i, choice, token);
    }
  };
  int experts[kAtOnce];
  for_each_choice([&](int i, int choice, int token) {
    experts[i] = op.choices[choice + token * (op.choice_stride - op.num_choices)].expert;
  });
  for_each_choice(
      [&](int i, int, int token) { atomicOr(&masks[token / 32][experts[i]], 1U << token % 32); });
  __syncthreads();
  int count = 0;
  for (int i = 0; i < words; ++i) count += __popc(masks[i][threadIdx.x]);
  firsts[threadIdx.x] = PlaceExpert(sorted, record, count, tile_tokens);
  __syncthreads();
  for_each_choice([&](int i, int choice, int token) {
    int entry = firsts[experts[i]];
    if (entry >= 0) {
      for (int word = 0; word < token / 32; ++word) entry += __popc(masks[word][experts[i]]);
      entry += __popc(masks[token / 32][experts[i]] & ((1U << token % 32) - 1));
      sorted.tokens[entry] = token;
    }
    sorted.entries[choice] = entry;
  });
}

}  // namespace

SortedChoices::SortedChoices(const ExpertsOp& op, Scratch& scratch) {
  const size_t choices = static_cast<size_t>(op.input.rows) * op.num_choices;
  tokens = scratch.Take<int>(choices);
  entries = scratch.Take<int>(choices);
  tiles = scratch.Take<ExpertTile>(choices / kLeastExpertTile + op.num_experts);
  tile_count = scratch.Take<int>(1);
  counts = scratch.Take<int>(kMostSortBlocks * kMaxExperts);
}

void RunSort(const Queue& queue, const ExpertsOp& op, const SortedChoices& sorted, int tile_tokens,
             void* arranged) {
  if (op.input.rows <= kMostOrderedTokens) {
    return WithOrderOf(op.gate_up.format, [&]<class Format>(Format) {
      Launch(queue, SortFew<Format>, {1 + (arranged != nullptr ? op.input.rows : 0), kMaxExperts},
             op, sorted, tile_tokens, static_cast<Bf16*>(arranged));
    });
  }
  if (arranged != nullptr) PrepareTiledInput(queue, op.input, op.norm, op.gate_up.format, arranged);
  const int blocks =
      std::clamp(op.input.rows * op.num_choices / (2 * kMaxExperts), 1, kMostSortBlocks);
  Launch(queue, CountChoices, {blocks, kMaxExperts}, op, sorted);
  Launch(queue, SortMany, {blocks, kMaxExperts}, op, sorted, tile_tokens);
}

}  // namespace sluice::cuda
