// What the blocks of ring_experts.cu are given, and how they divide the experts' tiles.
#pragma once

#include "kernels/cuda/moe/choice_groups.cuh"
#include "kernels/cuda/moe/upcoming.cuh"
#include "kernels/ops/ops.h"

namespace sluice::cuda::ring_experts {

enum Kind { kGateUp, kDown };

struct Buffers {
  Buffers() = default;
  Buffers(const ExpertsOp& op, Scratch& scratch) {
    const size_t tokens = std::min(op.input.rows, kMostGroupedTokens);
    normed = scratch.Take<Bf16>(tokens * op.input.cols);
    inner = scratch.Take<Bf16>(tokens * op.num_choices * op.down.cols);
    outputs = scratch.Take<Bf16>(tokens * op.num_choices * op.input.cols);
    entries = scratch.Take<int>(tokens * op.num_choices);
  }

  Bf16* normed;  // The pieces of these two are arranged.
  Bf16* inner;
  Bf16* outputs;
  int* entries;  // Of each choice.
};

struct Plan {
  ExpertsOp op;   // A shared expert with its own layout is the last of its choices and experts.
  RouteOp route;  // If it has a top_k, the kernel makes the choices.
  const std::byte* const* shared_records;
  int shared_expert = -1;
  bool has_records_early;
  TileLayout layouts[4];  // By kind, and then those of the shared expert.
  // By kind:
  int tiles[2];       // Of an expert.
  int units[2];       // Of a tile.
  int most_items[2];  // Of a sweep.
  RingShape shape;
  int groups_offset;  // In shared memory, where the inputs come first.
  int records_offset;
  Buffers buffers;
  int* counters;
  UpcomingPart upcoming[2];  // After the gates, and before the down projections.
};

template <bool kFew, bool kGguf>
struct ExpertsWork {
  static constexpr bool kTwoTokens = kFew;
  static constexpr int kSums = 1;
  static constexpr int kSlots = 2;

  __device__ const TileLayout& layout(int number) const { return plan.layouts[number]; }
  __device__ __forceinline__ static void WithWeights(WeightFormat format, auto function) {
    if constexpr (kGguf) return WithGgufWeights(format, function);
    function(Nvfp4Weights());
  }

  // A tile then goes through all items.
  __device__ static bool SumsChoices(int kind) { return kFew && kind == kDown; }
  __device__ int ItemOf(int kind, int tile) const { return tile / Divisor(plan.tiles[kind]); }

  // Of the block's share of the tiles, from `first` on.
  __device__ Sweep SweepFrom(int kind, int first) const {
    const int all = plan.tiles[kind] * (SumsChoices(kind) ? min(groups.size(), 1) : groups.size());
    const int share = (all + gridDim.x - 1) / Divisor(gridDim.x);
    const int begin = blockIdx.x * share;
    first = max(first, begin);
    int end = min(begin + share, all);
    if (!kFew) end = min(end, (ItemOf(kind, first) + plan.most_items[kind]) * plan.tiles[kind]);
    return {first, max(end - first, 0),
            plan.units[kind] * (SumsChoices(kind) ? max(groups.size(), 1) : 1), kind};
  }
  __device__ bool Advance(Sweep& sweep) const {
    if (!kFew) {
      sweep = SweepFrom(sweep.kind, sweep.first_tile + sweep.tiles);
      if (sweep.tiles > 0) return true;
    }
    if (sweep.kind == kDown) return false;
    sweep = SweepFrom(kDown, 0);
    return true;
  }

  // The sweep's first entry, and their number.
  __device__ int2 EntriesOf(const Sweep& sweep) const {
    if (sweep.tiles == 0) return {};
    const int first = kFew ? 0 : groups.item(ItemOf(sweep.kind, sweep.first_tile)).first;
    const ExpertItem& last = groups.item(
        kFew ? groups.size() - 1 : ItemOf(sweep.kind, sweep.first_tile + sweep.tiles - 1));
    return {first, last.first + last.count - first};
  }
  __device__ StagedInputs Inputs(int kind, int rows) const {
    return {staged, rows, plan.layouts[kind].cols, plan.shape.warps};
  }
  __device__ void StartInputs(const Sweep& sweep) {
    const int2 entries = EntriesOf(sweep);
    first_entry = entries.x;
    const bool is_down = kFew || sweep.kind == kDown;
    Inputs(sweep.kind, entries.y)
        .template StartCopies<NibbleOrder>(
            is_down ? plan.buffers.inner : plan.buffers.normed,
            [&](int row) { return is_down ? entries.x + row : groups.TokenOf(entries.x + row); });
  }

  __device__ RingStretch StretchAt(const Sweep& sweep, const WarpRun& run) const {
    const int units = plan.units[sweep.kind];
    const bool sums = SumsChoices(sweep.kind);
    const int item = sums ? run.unit / Divisor(units) : ItemOf(sweep.kind, run.tile);
    const int tile = run.tile - (sums ? 0 : item * plan.tiles[sweep.kind]);
    const int unit = run.unit - (sums ? item * units : 0);
    const bool is_down = sweep.kind == kDown;
    const int upper = tile << (is_down ? 4 : 3);
    const bool is_shared = kGguf && groups.item(item).expert == plan.shared_expert;
    return {groups.item(item).record,
            __shfl_sync(kAllLanes, sweep.kind + (is_shared ? 2 : 0), 0),
            upper,
            upper + (is_down ? 8 : plan.op.down.cols),
            unit,
            min(run.left, units - unit),
            item};
  }

  // A product's columns are the item's entries, or where it sums the choices, the tokens.
  __device__ static int EntryOfToken(const ExpertItem& item, int token) {
    return item.first + min(__popc(item.tokens & ((1 << token) - 1)), item.count - 1);
  }
  __device__ const uint4* InputsOf(const Sweep& sweep, const RingStretch& stretch,
                                   int column) const {
    const ExpertItem item = groups.item(stretch.item);
    const int entry = item.first + min(column, item.count - 1);
    const int row = !kFew                 ? entry - first_entry
                    : sweep.kind == kDown ? EntryOfToken(item, column)
                                          : groups.TokenOf(entry);
    return Inputs(sweep.kind, 0).Row(row);
  }

  __device__ void Add(const Sweep& sweep, const RingStretch& stretch, float4 part,
                      float4 (&sums)[kSums]) const {
    if (SumsChoices(sweep.kind)) {
      const ExpertItem item = groups.item(stretch.item);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int token = Lane() % 4 * 2 + i;
        const float weight = groups.WeightOf(EntryOfToken(item, token));
        const bool chose = (item.tokens >> token & 1) != 0;
        (&part.x)[i] = chose ? (&part.x)[i] * weight : 0;
        (&part.z)[i] = chose ? (&part.z)[i] * weight : 0;
      }
    }
    sums[0] = sums[0] + part;
  }

  __device__ void Finish(const Sweep& sweep, int tile, const float4 (&sums)[kSums]) const {
    const ExpertsOp& op = plan.op;
    const int number = SumsChoices(sweep.kind) ? 0 : ItemOf(sweep.kind, tile);
    const ExpertItem item = groups.item(number);
    tile -= number * plan.tiles[sweep.kind];
    const int columns = SumsChoices(sweep.kind) ? op.input.rows : item.count;
    const StagedInputs inputs = Inputs(kGateUp, op.input.rows);  // It takes the whole warp.
#pragma unroll 1
    for (int i = 0, column = Lane() % 4 * 2; i < 2 && column < columns; ++i, ++column) {
      const float upper = i == 0 ? sums[0].x : sums[0].y;
      const float lower = i == 0 ? sums[0].z : sums[0].w;
      const int entry = item.first + column;
      const int row = TileLayout::kRows * tile + Lane() / 4;
      if (sweep.kind == kGateUp) {
        const float inverse = kFew ? inputs.InverseRms(groups.TokenOf(entry), op.norm) : 1;
        plan.buffers.inner[entry * op.down.cols + 8 * tile + Lane() / 4 % 4 * 2 + Lane() / 16] =
            Activate(op.activation, upper * inverse, lower * inverse);
      } else if (kFew) {
        atomicAdd(TokenRow<float>(op.output, column) + row, upper);
        atomicAdd(TokenRow<float>(op.output, column) + row + 8, lower);
      } else {
        plan.buffers.outputs[entry * op.input.cols + row] = upper;
        plan.buffers.outputs[entry * op.input.cols + row + 8] = lower;
      }
    }
  }

  const Plan& plan;
  const ChoiceGroups& groups;
  uint4* staged;
  int first_entry = 0;  // That is staged.
};

}  // namespace sluice::cuda::ring_experts
