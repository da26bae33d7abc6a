// ExpertsOp while an expert gets few tokens, with both products in one kernel. Its blocks share the
// tiles of all gates and ups, wait for each other, and share those of the down projections, whose
// first weights have come meanwhile. Waiting is safe, since all blocks run at once.
//
// Few tokens need no other kernel. Each block routes and norms them for itself, and takes the same
// rows of every down projection, so that it can sum the choices. More tokens would make each block
// read too many inputs, so then it stays with a few experts, and a kernel on each side does the
// rest.

#include "kernels/cuda/moe/choice_groups.cuh"
#include "kernels/cuda/moe/route.cuh"
#include "kernels/cuda/moe/streamed_experts.h"
#include "kernels/cuda/moe/upcoming.cuh"
#include "kernels/cuda/ops.h"

namespace sluice::cuda {
namespace {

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
  UpcomingPart upcoming[3];  // After the gates, before the down projections, and at the end.
  uint32_t prefetched_bytes;
};

template <int kTokens, bool kGguf>
struct ExpertsWork {
  static constexpr bool kFew = kTokens <= kRingTokens;
  static constexpr bool kTwoTokens = kTokens == 2;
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

__device__ const std::byte* LoadRecord(const Plan& plan, int expert) {
  const auto* table = expert == plan.shared_expert ? plan.shared_records : plan.op.records;
  return reinterpret_cast<const std::byte*>(
      __ldcg(reinterpret_cast<const uint64_t*>(table) + expert));
}

// Of few tokens, each has one of the last warps. `number` gets its place among all choices.
template <bool kFew>
__device__ OwnChoice Choose(const Plan& plan, const std::byte* const* records, int& number) {
  const ExpertsOp& op = plan.op;
  OwnChoice own{kFew ? plan.shape.warps - 1 - UniformWarp()
                     : threadIdx.x / Divisor(op.num_choices)};
  const int place = kFew ? Lane() : threadIdx.x - own.token * op.num_choices;
  number = own.token * op.num_choices + place;
  if (own.token >= op.input.rows) return own;
  ExpertChoice choice;
  if (kFew && plan.route.top_k > 0) {
    choice = RouteBySoftmax<kMostRoutedExperts / kWarpSize>(plan.route, own.token);
    if (blockIdx.x == gridDim.x - 1) WriteChoice(plan.route, own.token, choice);
  } else if (place < op.num_choices) {
    choice = op.choices[own.token * op.choice_stride + place];
  }
  if (place >= op.num_choices) return own;
  return {own.token, choice.expert, choice.weight,
          plan.has_records_early ? records[choice.expert] : LoadRecord(plan, choice.expert)};
}

// The block then sees what all wrote before, if it reads past L1. Its first thread gets how many
// left before it.
__device__ int MeetBlocks(int* counters) {
  int left = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counters) : "memory");
    for (int seen = 0; seen < gridDim.x;)
      asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counters) : "memory");
    left = atomicAdd(counters + kWarpSize, 1);
  }
  __syncthreads();
  return left;
}

// For up to kTokens.
template <int kTokens, bool kGguf>
__global__ void __launch_bounds__(kStreamThreads, 1)
    RingExperts(const __grid_constant__ Plan plan) {
  constexpr bool kFew = ExpertsWork<kTokens, kGguf>::kFew;
  extern __shared__ __align__(16) std::byte shared[];
  const ExpertsOp& op = plan.op;
  ChoiceGroups groups(shared + plan.groups_offset, op.input.rows * op.num_choices, op.num_experts);
  ExpertsWork<kTokens, kGguf> work{plan, groups, &As<uint4>(shared + plan.shape.own)};
  const std::byte** records = &As<const std::byte*>(shared + plan.records_offset);
  for (int i = threadIdx.x; i < op.num_experts && plan.has_records_early; i += blockDim.x)
    records[i] = LoadRecord(plan, i);
  if (kFew && blockIdx.x == 0) PrefetchFloats(op.norm.scale, op.input.cols);
  groups.Clear();
  __syncthreads();
  AwaitEarlierKernels();
  LetNextKernelStart();

  int number;
  const OwnChoice own = Choose<kFew>(plan, records, number);
  if (kFew) work.Inputs(kGateUp, op.input.rows).template Fill<NibbleOrder>(op.input.data, op.norm);
  const int entry = groups.Find(own, op.input.rows);
  if (!kFew && blockIdx.x == 0 && own.expert >= 0) plan.buffers.entries[number] = entry;
  Sweep sweep = work.SweepFrom(kGateUp, 0);
  if (!kFew) work.StartInputs(sweep);
  RingStream stream(work, plan.shape, shared, sweep);
  if (!kFew) {
    stream.AwaitStage();
    __syncthreads();
  }
  int left_before = 0;
#pragma unroll 1
  while (true) {
    stream.Run(sweep);
    const int kind = sweep.kind;
    if (!work.Advance(sweep)) break;
    if (sweep.kind != kind) {
      if (plan.prefetched_bytes > 0)
        stream.Prefetch(plan.prefetched_bytes, plan.layouts[kDown].scales.offset);
      if (kFew) plan.upcoming[0].Prefetch(blockIdx.x);
      left_before = MeetBlocks(plan.counters);
    }
    work.StartInputs(sweep);
    CommitCopies();
    AwaitCopies<0>();
    __syncthreads();
    if (sweep.kind != kind) plan.upcoming[1].Prefetch(blockIdx.x);
  }
  plan.upcoming[2].Prefetch(blockIdx.x);
  if (threadIdx.x == 0 && left_before == gridDim.x - 1)
    plan.counters[0] = plan.counters[kWarpSize] = 0;
}

constexpr int kPrepareWarps = 8;

// The first blocks route, with a warp for each token. Each other one norms a token.
__global__ void __launch_bounds__(kPrepareWarps* kWarpSize)
    RouteAndNorm(const __grid_constant__ ExpertsOp op, const __grid_constant__ RouteOp route,
                 Bf16* normed) {
  const int token = blockIdx.x - (gridDim.x - op.input.rows);
  LetNextKernelStart();
  if (token == 0) PrefetchFloats(op.norm.scale, op.input.cols);
  AwaitEarlierKernels();
  if (token < 0) {
    if (const int own = blockIdx.x * kPrepareWarps + Warp(); own < op.input.rows)
      WriteChoice(route, own, RouteBySoftmax<kMostRoutedExperts / kWarpSize>(route, own));
    return;
  }
  const float4* x = &As<float4>(TokenRow<float>(op.input, token));
  const float4* scales = &As<float4>(op.norm.scale);
  float squares = 0;
#pragma unroll 2
  for (int i = threadIdx.x; i < op.input.cols / 4; i += blockDim.x) squares += Dot(x[i], x[i]);
  const float inverse = rsqrtf(BlockSum(squares) / op.input.cols + op.norm.epsilon);
  for (int i = 2 * threadIdx.x; i < op.input.cols / 4; i += 2 * blockDim.x) {
    As<uint4>(normed + token * op.input.cols + 4 * i) =
        NibbleOrder::Arrange(Pack(x[i] * inverse * scales[i], x[i + 1] * inverse * scales[i + 1]));
  }
}

// With its shared expert as one more.
ExpertsOp Merge(const RoutedExpertsOp& op) {
  ExpertsOp all = op.experts;
  all.num_choices += op.shared.num_choices;
  all.num_experts += op.shared.num_choices;
  return all;
}

bool IsAllGguf(const ExpertsOp& op) {
  return IsGgufFormat(op.gate_up.format) && IsGgufFormat(op.down.format);
}

// With more choices for each expert, the tiled product is faster.
bool Suits(const RoutedExpertsOp& routed) {
  const ExpertsOp& op = routed.experts;
  const ExpertsOp& shared = routed.shared;
  const auto is_nvfp4 = [](const Weight& weight) {
    return weight.format == WeightFormat::kNvfp4 && TileLayout::Suits(weight);
  };
  const auto is_plain = [](const ExpertsOp& one) { return !one.is_split() && !one.biased; };
  const bool shares_well =
      shared.num_choices == 0 ||
      (IsAllGguf(op) && IsAllGguf(shared) && is_plain(shared) && shared.down.cols == op.down.cols);
  const int choices = op.input.rows * (op.num_choices + shared.num_choices);
  return is_plain(op) && shares_well && op.input.rows <= Tune("SL_MOST", kMostGroupedTokens) &&
         (IsAllGguf(op) ||
          (is_nvfp4(op.gate_up) && is_nvfp4(op.down) && op.input.rows >= Tune("SL_LEAST", 9))) &&
         (op.input.rows <= kRingTokens || choices <= 2 * op.num_experts) &&
         choices * std::max(op.gate_up.rows, op.down.rows) / TileLayout::kRows < 1 << 19;
}

// Returns the bytes of shared memory, or 0 if there are too few.
size_t LayOutMemory(const Queue& queue, size_t staged_bytes, Plan& plan) {
  const ExpertsOp& op = plan.op;
  const int choices = op.input.rows * op.num_choices;
  const int groups_bytes = ChoiceGroups::Bytes(choices, op.num_experts);
  const size_t own = staged_bytes + groups_bytes + op.num_experts * sizeof(void*);
  const auto shape = RingShape::Fit(queue, plan.layouts, op.input.rows, 1, own,
                                    op.input.rows <= 2 ? Tune("SL_EW", 16) : 16, Tune("SL_ED", 3));
  if (!shape || choices > shape->warps * kWarpSize) return 0;
  plan.shape = *shape;
  plan.groups_offset = shape->own + staged_bytes;
  plan.records_offset = plan.groups_offset + groups_bytes;
  return shape->own + own;
}

size_t LayOutForFew(const Queue& queue, Plan& plan) {
  const ExpertsOp& op = plan.op;
  if (op.input.rows > Tune("SL_FEW", kRingTokens) || !IsAllGguf(op)) return 0;
  return LayOutMemory(queue,
                      std::max(StagedInputs::Bytes(op.input.rows, op.input.cols),
                               StagedInputs::Bytes(op.input.rows * op.num_choices, op.down.cols)),
                      plan);
}

// A block's share seldom reaches into more than two items.
size_t LayOutForMany(const Queue& queue, Plan& plan) {
  const int rows = std::min(plan.op.input.rows, kRingTokens);
  const size_t of_item[] = {StagedInputs::Bytes(rows, plan.op.input.cols),
                            StagedInputs::Bytes(rows, plan.op.down.cols)};
  for (const int items : {Tune("SL_ITEMS", 2), 1}) {
    const size_t staged = items * std::max(of_item[kGateUp], of_item[kDown]);
    for (const int kind : {kGateUp, kDown}) plan.most_items[kind] = staged / of_item[kind];
    if (const size_t bytes = LayOutMemory(queue, staged, plan)) return bytes;
  }
  return 0;
}

}  // namespace

size_t RingExpertsScratchBytes(const RoutedExpertsOp& op) {
  return MeasureScratch<Buffers>(Merge(op));
}

bool TryRingExperts(const Queue& queue, const RoutedExpertsOp& routed, Scratch scratch) {
  if (!Suits(routed)) return false;
  const ExpertsOp op = Merge(routed);
  const bool routes = routed.route.top_k > 0;
  Plan plan{.op = op,
            .shared_records = routed.shared.records,
            .shared_expert = routed.shared.num_choices > 0 ? routed.experts.num_experts : -1,
            .has_records_early = routes,
            .tiles = {op.gate_up.rows / TileLayout::kRows, op.down.rows / TileLayout::kRows},
            .units = {CeilDiv(op.gate_up.cols, kUnitCols), CeilDiv(op.down.cols, kUnitCols)},
            .buffers = {op, scratch},
            .counters = queue.counters,
            .prefetched_bytes = 0};
  for (int i = 0; const ExpertsOp* one : {&routed.experts, &routed.shared}) {
    if (one->num_choices == 0) continue;
    plan.layouts[i++] = RingLayout(queue, one->gate_up);
    plan.layouts[i++] = RingLayout(queue, one->down, one->down_offset());
  }
  const size_t for_few = LayOutForFew(queue, plan);
  const size_t bytes = for_few > 0 ? for_few : LayOutForMany(queue, plan);
  if (bytes == 0) return false;

  const RouteOp route = CanRouteInStream(routed.route) ? routed.route : RouteOp{};
  if (routes && route.top_k == 0) Run(queue, routed.route, scratch);
  const Grid grid{queue.num_multiprocessors, plan.shape.warps * kWarpSize, bytes};
  const bool lone = op.input.rows == 1 && for_few > 0;
  const int thirds[] = {0, lone ? Tune("SL_UP", 1) : 0, Tune("SL_UP2", lone ? 3 : 0),
                        Tune("SL_UP3", 3)};
  for (int i = 0; i < 3; ++i)
    plan.upcoming[i] = {queue.upcoming, queue.num_multiprocessors, thirds[i], thirds[i + 1]};
  if (for_few > 0) {
    plan.route = route;
    Launch(
        queue,
        op.input.rows <= Tune("SL_TWO", 2) ? RingExperts<2, true> : RingExperts<kRingTokens, true>,
        grid, plan);
    return true;
  }
  plan.prefetched_bytes = Tune("SL_AHEAD", 8192);
  const int routing_blocks = route.top_k > 0 ? CeilDiv(op.input.rows, kPrepareWarps) : 0;
  Launch(queue, RouteAndNorm, {routing_blocks + op.input.rows, kPrepareWarps * kWarpSize}, op,
         route, plan.buffers.normed);
  Launch(queue,
         IsAllGguf(op) ? RingExperts<kMostGroupedTokens, true>
                       : RingExperts<kMostGroupedTokens, false>,
         grid, plan);
  RunAddChoices(queue, op, plan.buffers.entries, plan.buffers.outputs);
  return true;
}

}  // namespace sluice::cuda
