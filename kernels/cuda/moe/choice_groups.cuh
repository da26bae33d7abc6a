// The choices of up to 64 tokens, grouped by expert in a block's shared memory. Each block does so
// for itself, sooner than a kernel before it could.
#pragma once

#include "kernels/cuda/linear/ring_stream.cuh"

namespace sluice::cuda {

constexpr int kMostGroupedTokens = 64;

// A thread's choice. It has none if the expert is negative.
struct OwnChoice {
  int token;
  int expert = -1;
  float weight;
  const std::byte* record = nullptr;
};

// An expert with up to kRingTokens of its entries. A choice whose expert has a record is an entry.
struct alignas(16) ExpertItem {
  const std::byte* record;
  uint16_t first;
  uint16_t count;
  uint16_t expert;
  uint16_t tokens;  // A bit for each, if the op has no more than 16.
};

class ChoiceGroups {
 public:
  // A multiple of 16.
  __host__ __device__ static int Bytes(int choices, int experts) {
    return (kHeaderBytes + 24 * choices + 12 * experts + 15) / 16 * 16;
  }

  __device__ ChoiceGroups(std::byte* memory, int choices, int experts)
      : totals_(&As<int>(memory)),
        items_(&As<ExpertItem>(memory + kHeaderBytes)),
        entries_(&As<Entry>(items_ + choices)),
        masks_(&As<uint64_t>(entries_ + choices)),
        firsts_(&As<int>(masks_ + experts)),
        experts_(experts) {}

  // The block must be synchronised between this and Find.
  __device__ void Clear() const {
    for (int i = threadIdx.x; i < experts_; i += blockDim.x) masks_[i] = 0;
  }

  // With the whole block, which it synchronises. One token's choices must be in one warp. Returns
  // the choice's entry, or -1.
  __device__ int Find(const OwnChoice& own, int tokens) {
    const int entry = tokens == 1 ? FindOfOne(own) : FindOfSeveral(own);
    if (entry >= 0) entries_[entry] = {own.token, own.weight};
    __syncthreads();
    size_ = __shfl_sync(kAllLanes, totals_[kStreamWarps], 0);
    return entry;
  }

  __device__ int size() const { return size_; }
  __device__ const ExpertItem& item(int number) const { return items_[number]; }
  __device__ int TokenOf(int entry) const { return entries_[entry].token; }
  __device__ float WeightOf(int entry) const { return entries_[entry].weight; }

 private:
  static constexpr int kHeaderBytes = 4 * (kStreamWarps + 4);

  struct alignas(8) Entry {
    int token;
    float weight;
  };

  __device__ void SetItem(int number, const OwnChoice& own, int first, int count, int mask) const {
    items_[number] = {own.record, static_cast<uint16_t>(first), static_cast<uint16_t>(count),
                      static_cast<uint16_t>(own.expert), static_cast<uint16_t>(mask)};
  }

  __device__ int FindOfOne(const OwnChoice& own) const {
    const unsigned present = __ballot_sync(kAllLanes, own.record != nullptr);
    const int entry = __popc(present & ((1U << Lane()) - 1));
    if (own.expert >= 0) totals_[kStreamWarps] = __popc(present);
    if (own.record == nullptr) return -1;
    SetItem(entry, own, entry, 1, 1);
    return entry;
  }

  // An expert's first choice makes its items.
  __device__ int FindOfSeveral(const OwnChoice& own) const {
    const bool counts = own.record != nullptr;
    if (counts) atomicOr(&As<unsigned>(masks_ + own.expert) + own.token / 32, 1U << own.token % 32);
    __syncthreads();
    const uint64_t mask = counts ? masks_[own.expert] : 0;
    const int rank = __popcll(mask & ((uint64_t{1} << own.token % 64) - 1));
    const int count = rank == 0 ? __popcll(mask) : 0;
    // Two sums in one: of items, and of entries.
    const int sizes = CeilDiv(count, kRingTokens) << 16 | count;
    int sums = sizes;
#pragma unroll
    for (int step = 1; step < kWarpSize; step *= 2) {
      const int before = __shfl_up_sync(kAllLanes, sums, step);
      if (Lane() >= step) sums += before;
    }
    if (Lane() == kWarpSize - 1) totals_[Warp()] = sums;
    __syncthreads();
    sums += __reduce_add_sync(kAllLanes, Lane() < Warp() ? totals_[Lane()] : 0);
    if (threadIdx.x == blockDim.x - 1) totals_[kStreamWarps] = sums >> 16;
    const int first = (sums - sizes) & 0xFFFF;
    if (count > 0) firsts_[own.expert] = first;
    for (int i = 0, number = (sums - sizes) >> 16; i < count; i += kRingTokens, ++number)
      SetItem(number, own, first + i, min(count - i, kRingTokens), mask);
    __syncthreads();
    return counts ? firsts_[own.expert] + rank : -1;
  }

  int* totals_;  // Of each warp, and then the number of items.
  ExpertItem* items_;
  Entry* entries_;
  uint64_t* masks_;  // Of each expert's tokens.
  int* firsts_;      // Each expert's first entry.
  int experts_;
  int size_;
};

}  // namespace sluice::cuda
