// ExpertsOp for three to eight tokens, in two kernels that read each expert once. Every block
// groups the choices by expert for itself, and has all inputs in shared memory. A product's column
// is a token, whether or not it chose the expert. Fetching the down projection into L2 during the
// first kernel is slower: the two compete for bandwidth.

#include "kernels/cuda/moe/expert_stream.cuh"
#include "kernels/cuda/moe/streamed_experts.h"

namespace sluice::cuda {
namespace {

constexpr int kMostChoices = kStreamTokens * kMaxChoices;
constexpr uint8_t kNoChoice = 0xFF;

// The distinct experts that have a record, in the order of their first choices.
struct Groups {
  struct Item {
    const std::byte* record;
    uint8_t choices[kStreamTokens];  // Of each token, numbered through all, or kNoChoice.
  };

  __device__ void Clear(const ExpertsOp& op) {
    for (int i = threadIdx.x; i < op.num_experts; i += kStreamThreads)
      As<uint2>(of_expert[i]) = {~0U, ~0U};
    __syncthreads();
  }

  // With the whole block, which it synchronises. `meanwhile` runs while the choices are on their
  // way.
  __device__ void Find(const ExpertsOp& op, auto meanwhile) {
    const int number = threadIdx.x;
    const int token = number / Divisor(op.num_choices);
    const bool exists = token < op.input.rows;
    int expert = 0;
    const std::byte* record = nullptr;
    if (exists) {
      const ExpertChoice& choice =
          op.choices[token * op.choice_stride + number - token * op.num_choices];
      expert = __ldcg(&choice.expert);
      weights[number] = __ldcg(&choice.weight);
      record = reinterpret_cast<const std::byte*>(
          __ldcg(reinterpret_cast<const uint64_t*>(op.records) + expert));
      of_expert[expert][token] = number;
    }
    meanwhile();
    __syncthreads();
    const uint64_t choices = As<uint64_t>(of_expert[expert]);
    const bool leads =
        record != nullptr && (__ffsll(static_cast<int64_t>(~choices)) - 1) / 8 == token;
    const unsigned leaders = __ballot_sync(kAllLanes, leads);
    if (Lane() == 0 && number < kMostChoices) in_warp[Warp()] = __popc(leaders);
    __syncthreads();
    int place = __popc(leaders & ((1U << Lane()) - 1));
#pragma unroll
    for (int warp = 0; warp < kMostChoices / kWarpSize; ++warp)
      place += warp < Warp() ? in_warp[warp] : 0;
    if (leads) {
      items[place].record = record;
      As<uint64_t>(items[place].choices) = choices;
    }
    if (number == kMostChoices) size = place;
    __syncthreads();
  }

  Item items[kMostChoices];
  alignas(8) uint8_t of_expert[kMaxExperts][kStreamTokens];
  float weights[kMostChoices];
  int in_warp[kMostChoices / kWarpSize];
  int size;
};

template <class Format>
struct GateUpWork {
  static constexpr bool kGated = true;

  __device__ Stretch Next() {
    return tiles.Next([&](int item) { return groups.items[item].record; });
  }
  __device__ const uint4* InputsOf(const Stretch&) const {
    return inputs.Row(min(Lane() / 4, op.input.rows - 1));
  }

  __device__ void Finish(const Stretch& stretch, float4 sums, RowTerms<Format> gate,
                         RowTerms<Format> up) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int choice = groups.items[stretch.item].choices[Lane() % 4 * 2 + i];
      if (choice == kNoChoice) continue;
      inner[choice * op.down.cols + 8 * stretch.tile + Lane() / 4] =
          Activate(op.activation, gate.Apply((&sums.x)[i] * inverse_rms[i]),
                   up.Apply((&sums.z)[i] * inverse_rms[i]));
    }
  }

  const ExpertsOp& op;
  const Groups& groups;
  const StagedInputs& inputs;
  WholeTiles<Format> tiles;
  Bf16* inner;
  float inverse_rms[2];
};

template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 1)
    GroupedGateUp(const __grid_constant__ ExpertsOp op, const __grid_constant__ ExpertMatrix matrix,
                  Bf16* inner) {
  extern __shared__ uint4 shared[];
  __shared__ Groups groups;
  if (blockIdx.x == 0) {
    PrefetchFloats(op.norm.scale, op.input.cols);
    PrefetchFloats(reinterpret_cast<const float*>(op.records), 2 * op.num_experts);
  }
  groups.Clear(op);
  StagedInputs inputs(shared, op.input.rows, op.input.cols);
  AwaitEarlierKernels();
  LetNextKernelStart();
  groups.Find(op, [&] { inputs.Fill<Format>(op.input.data, op.norm); });

  GateUpWork<Format> work{op, groups, inputs, {matrix, groups.size}, inner};
  ExpertStream<Format, GateUpWork<Format>> stream(matrix, work);
#pragma unroll
  for (int i = 0; i < 2; ++i)
    work.inverse_rms[i] = inputs.InverseRms(min(Lane() % 4 * 2 + i, op.input.rows - 1), op.norm);
  stream.Run();
}

// The warps that share a tile take turns with the steps of all experts.
template <class Format>
struct DownWork {
  static constexpr bool kGated = false;

  __device__ Stretch Next() {
    const int item = number / Divisor(steps_of_tile);
    const int step = number - item * steps_of_tile;
    number += sharers;
    return {item < groups.size ? groups.items[item].record : nullptr, item, tile, step, step + 1};
  }
  __device__ const uint4* InputsOf(const Stretch& stretch) const {
    const int choice = groups.items[stretch.item].choices[Lane() / 4];
    return inputs.Row(choice != kNoChoice ? choice : 0);
  }

  __device__ void Finish(const Stretch& stretch, float4 sums, RowTerms<Format> upper,
                         RowTerms<Format> lower) {
    if (stretch.first_step > 0) upper.bias = lower.bias = 0;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int choice = groups.items[stretch.item].choices[Lane() % 4 * 2 + i];
      if (choice == kNoChoice) continue;
      (&total.x)[i] += groups.weights[choice] * upper.Apply((&sums.x)[i]);
      (&total.z)[i] += groups.weights[choice] * lower.Apply((&sums.z)[i]);
    }
  }

  const Groups& groups;
  const StagedInputs& inputs;
  int steps_of_tile;
  int tile;
  int sharers;
  int number;
  float4 total = {};
};

// A block takes 2^`tile_bits` tiles of every expert, and so sums the choices in a fixed order.
template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 1)
    GroupedDown(const __grid_constant__ ExpertsOp op, const __grid_constant__ ExpertMatrix matrix,
                int tile_bits, const Bf16* inner) {
  extern __shared__ uint4 shared[];
  __shared__ Groups groups;
  // The kernel before lets this one start only once the choices are there.
  groups.Clear(op);
  groups.Find(op, [] {});
  StagedInputs inputs(shared, op.input.rows * op.num_choices, op.down.cols);
  const int sharers = kStreamWarps >> tile_bits;
  const int warp = UniformWarp();
  const int tile = (blockIdx.x << tile_bits) + (warp & ((1 << tile_bits) - 1));
  DownWork<Format> work{groups, inputs,  matrix.StepsOfTile<Format>(),
                        tile,   sharers, tile < matrix.tiles ? warp >> tile_bits : 1 << 19};
  ExpertStream<Format, DownWork<Format>> stream(matrix, work);
  AwaitEarlierKernels();
  LetNextKernelStart();
  inputs.Fill<Format>(inner, {});
  __syncthreads();
  stream.Run();

  float4* totals = reinterpret_cast<float4*>(groups.of_expert);
  static_assert(sizeof(groups.of_expert) >= kStreamThreads * sizeof(float4));
  totals[threadIdx.x] = work.total;
  __syncthreads();
  if (warp >> tile_bits > 0) return;
  float4 total = {};
#pragma unroll 4
  for (int i = 0; i < sharers; ++i)
    total = total + totals[threadIdx.x + (i * kWarpSize << tile_bits)];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int token = Lane() % 4 * 2 + i % 2;
    const int row = kTileRows * tile + Lane() / 4 + i / 2 * 8;
    if (token < op.input.rows && row < op.down.rows)
      atomicAdd(TokenRow<float>(op.output, token) + row, (&total.x)[i]);
  }
}

size_t GateUpBytes(const ExpertsOp& op) {
  return StagedInputs::Bytes(op.input.rows, op.input.cols);
}
size_t DownBytes(const ExpertsOp& op) {
  return StagedInputs::Bytes(op.input.rows * op.num_choices, op.down.cols);
}

// A block of the down projection takes a power of two of tiles, so that all blocks run at once.
int TileBits(const Queue& queue, int tiles) {
  int bits = 0;
  while (1 << bits < kStreamWarps && tiles > queue.num_multiprocessors << bits) ++bits;
  return bits;
}

}  // namespace

// Two tokens share too few experts to pay for the grouping. Past four, sorting is faster where the
// down projection's blocks would leave a quarter of the multiprocessors idle.
bool CanGroup(const Queue& queue, const ExpertsOp& op) {
  const int tiles = CeilDiv(op.down.rows, kTileRows);
  const int bits = TileBits(queue, tiles);
  const bool fills = bits == 0 || 4 * CeilDiv(tiles, 1 << bits) >= 3 * queue.num_multiprocessors;
  return HasStreamedFormats(op) && op.input.rows > 2 &&
         op.input.rows <= (fills ? kStreamTokens : 4) &&
         sizeof(Groups) + std::max(GateUpBytes(op), DownBytes(op)) <= queue.max_shared_bytes;
}

void RunGroupedExperts(const Queue& queue, const ExpertsOp& op, void* inner) {
  const ExpertMatrix gate_up = ExpertMatrix::GateUp(op);
  const ExpertMatrix down = ExpertMatrix::Down(op);
  WithFormat(op.gate_up.format, [&]<class Format>(Format) {
    Launch(queue, GroupedGateUp<Format>,
           {queue.num_multiprocessors, kStreamThreads, GateUpBytes(op)}, op, gate_up,
           static_cast<Bf16*>(inner));
  });
  const int tile_bits = TileBits(queue, down.tiles);
  WithFormat(op.down.format, [&]<class Format>(Format) {
    Launch(queue, GroupedDown<Format>,
           {CeilDiv(down.tiles, 1 << tile_bits), kStreamThreads, DownBytes(op)}, op, down,
           tile_bits, static_cast<const Bf16*>(inner));
  });
}

}  // namespace sluice::cuda
