// ExpertsOp while an expert gets few tokens, with both products in one kernel. Its blocks share the
// tiles of all gates and ups, wait for each other, and share those of the down projections, whose
// first weights have come meanwhile. Waiting is safe, since all blocks run at once.
//
// One or two tokens need no other kernel. Each block routes and norms them for itself, and takes
// the same rows of every down projection, so that it can sum the choices. More tokens would make
// each block read too many inputs, so then it stays with a few experts, and a kernel on each side
// does the rest.

#include "kernels/cuda/moe/ring_work.cuh"
#include "kernels/cuda/moe/route.cuh"
#include "kernels/cuda/moe/streamed_experts.h"
#include "kernels/cuda/ops.h"

namespace sluice::cuda {
namespace {

using namespace ring_experts;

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

template <bool kFew, bool kGguf>
__global__ void __launch_bounds__(kStreamThreads, 1)
    RingExperts(const __grid_constant__ Plan plan) {
  extern __shared__ __align__(16) std::byte shared[];
  const ExpertsOp& op = plan.op;
  ChoiceGroups groups(shared + plan.groups_offset, op.input.rows * op.num_choices, op.num_experts);
  ExpertsWork<kFew, kGguf> work{plan, groups, &As<uint4>(shared + plan.shape.own)};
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
      if (kFew) plan.upcoming[0].Prefetch(blockIdx.x);
      left_before = MeetBlocks(plan.counters);
    }
    work.StartInputs(sweep);
    CommitCopies();
    AwaitCopies<0>();
    __syncthreads();
    if (kFew) plan.upcoming[1].Prefetch(blockIdx.x);
  }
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

// With more choices for each expert, the tiled product is faster, and for few tokens of NVFP4 the
// kernels that stream through registers.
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
  return is_plain(op) && shares_well && op.input.rows <= kMostGroupedTokens &&
         (IsAllGguf(op) ||
          (is_nvfp4(op.gate_up) && is_nvfp4(op.down) && op.input.rows > kRingTokens)) &&
         (op.input.rows <= kRingTokens || choices <= 2 * op.num_experts) &&
         choices * std::max(op.gate_up.rows, op.down.rows) / TileLayout::kRows < 1 << 19;
}

// Returns the bytes of shared memory, or 0 if there are too few.
size_t LayOutMemory(const Queue& queue, size_t staged_bytes, Plan& plan) {
  const ExpertsOp& op = plan.op;
  const int choices = op.input.rows * op.num_choices;
  const int groups_bytes = ChoiceGroups::Bytes(choices, op.num_experts);
  const size_t own = staged_bytes + groups_bytes + op.num_experts * sizeof(void*);
  const auto shape = RingShape::Fit(queue, plan.layouts, op.input.rows, 1, own);
  if (!shape || choices > shape->warps * kWarpSize) return 0;
  plan.shape = *shape;
  plan.groups_offset = shape->own + staged_bytes;
  plan.records_offset = plan.groups_offset + groups_bytes;
  return shape->own + own;
}

size_t LayOutForFew(const Queue& queue, Plan& plan) {
  const ExpertsOp& op = plan.op;
  if (op.input.rows > 2) return 0;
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
  for (const int items : {2, 1}) {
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
            .counters = queue.counters};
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
  if (for_few > 0) {
    plan.route = route;
    plan.upcoming[0] = {queue.upcoming, queue.num_multiprocessors, 0, 1};
    plan.upcoming[1] = {queue.upcoming, queue.num_multiprocessors, 1, 3};
    Launch(queue, RingExperts<true, true>, grid, plan);
    return true;
  }
  const int routing_blocks = route.top_k > 0 ? CeilDiv(op.input.rows, kPrepareWarps) : 0;
  Launch(queue, RouteAndNorm, {routing_blocks + op.input.rows, kPrepareWarps * kWarpSize}, op,
         route, plan.buffers.normed);
  Launch(queue, IsAllGguf(op) ? RingExperts<false, true> : RingExperts<false, false>, grid, plan);
  RunAddChoices(queue, op, plan.buffers.entries, plan.buffers.outputs);
  return true;
}

}  // namespace sluice::cuda
