// The tiled product by slabs. Small tiles are bound by memory, and large ones by tensor cores.
//
// A block stays for all its jobs. One warpgroup keeps a ring of stages full, and runs on into the
// next job. Each of four others unpacks 64 rows of the slab into the register operands of products,
// whose other operand, the tokens, Hopper's tensor cores read themselves. While one of the four
// waits for its products or stores its results, the others go on.
#pragma once

#include <algorithm>

#include "kernels/cuda/linear/slab_consumer.cuh"
#include "kernels/cuda/linear/slab_producer.cuh"

namespace sluice::cuda {

constexpr int kSlabThreads = kConsumers + kWarpgroupSize;

// What follows the stages.
struct Schedule {
  Job jobs[kMostJobs];
  uint64_t barriers[2 * kMostStages];
};

template <class Format, bool kWarpgroupMma>
__device__ __forceinline__ void TakeJobs(const TiledProduct& product, const Division& division,
                                         int* counters) {
  extern __shared__ __align__(1024) std::byte stages[];
  Schedule& schedule = As<Schedule>(stages + division.stages * division.stage_bytes);
  const Ring ring{division, SharedAddress(stages), SharedAddress(&schedule),
                  SharedAddress(schedule.barriers)};
  if (const int index = threadIdx.x - kConsumers; index >= 0 && index < division.stages) {
    const Ring own{division, 0, 0, ring.barrier + 16 * index};
    own.Filled().Init(kWarpgroupSize);
    own.Emptied().Init(kConsumerWarps);
  }
  if (product.tiles != nullptr && !product.has_tiles_early) AwaitEarlierKernels();
  LetNextKernelStart();
  if (threadIdx.x < kMostJobs) schedule.jobs[threadIdx.x] = FindJob(product, division, threadIdx.x);
  __syncthreads();
  if (UniformWarp() < kConsumerWarps) {
    if constexpr (kWarpgroupMma) asm volatile("setmaxnreg.inc.sync.aligned.u32 104;");
    Consumer<Format, kWarpgroupMma>(product, ring, counters).Run(schedule.jobs);
  } else {
    if constexpr (kWarpgroupMma) asm volatile("setmaxnreg.dec.sync.aligned.u32 64;");
    Producer<Format>(product, ring).Run(schedule.jobs);
  }
}

template <class Format, bool kWarpgroupMma>
__global__ void __launch_bounds__(kSlabThreads, 1)
    MultiplySlabs([[maybe_unused]] const __grid_constant__ TiledProduct product,
                  [[maybe_unused]] const __grid_constant__ Division division,
                  [[maybe_unused]] int* counters) {
#if !defined(__CUDA_ARCH_FEAT_SM90_ALL)
  if constexpr (!kWarpgroupMma)
#endif
    TakeJobs<Format, kWarpgroupMma>(product, division, counters);
}

template <class Format>
Division Divide(const Queue& queue, const Weight& weight, int tile_tokens) {
  Division division{.slabs = CeilDiv(weight.rows, kSlabRows),
                    .steps = CeilDiv(weight.cols, kStageCols<Format>),
                    .panel_bytes = 128 * PanelRows(tile_tokens, kIsGguf<Format>)};
  if (kIsGguf<Format>) division.layout = {queue, weight, 0, kStageCols<Format>};
  division.tiles_offset =
      sizeof(StageWeights<Format>) + kStageCols<Format> / 64 * division.panel_bytes;
  division.stage_bytes = division.tiles_offset + kConsumerWarps * division.layout.bytes;
  division.stages = std::min<int>(
      (queue.max_shared_bytes - sizeof(Schedule)) / division.stage_bytes, kMostStages);
  return division;
}

template <class Format, bool kWarpgroupMma>
void LaunchSlabs(const Queue& queue, TiledProduct product) {
  const Division division = Divide<Format>(queue, product.weight, product.tile_tokens);
  // One job more marks the end.
  const int units = product.num_tiles * division.slabs;
  const int rounds = CeilDiv(units, (kMostJobs - 1) * queue.num_multiprocessors);
  product.splits = rounds > 1 ? 1 : std::min(product.splits, division.steps);
  Launch(queue, MultiplySlabs<Format, kWarpgroupMma>,
         {std::min(rounds * queue.num_multiprocessors, units * product.splits), kSlabThreads,
          division.stages * division.stage_bytes + sizeof(Schedule)},
         product, division, queue.counters);
}

// These take long to compile, so each has a file.
extern template void LaunchSlabs<GgufFormats, true>(const Queue&, TiledProduct);
extern template void LaunchSlabs<GgufFormats, false>(const Queue&, TiledProduct);

}  // namespace sluice::cuda
