// Each choice streams its expert's weights: one kernel does the norm, the gate and the up
// projection, and one the down projection and the sum. Beside GGUF's experts, a shared one may be
// Q8_0.

#include "kernels/cuda/linear/streamed_gguf.cuh"
#include "kernels/cuda/moe/route.cuh"
#include "kernels/cuda/moe/streamed_experts.h"
#include "kernels/cuda/moe/upcoming.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMaxTokens = 4;
// As many of a gate's and an up's chunks are in flight as the registers hold.
template <class Format>
using GateUpProduct = RangeProduct<Format, 1, DepthFor<Format>(64)>;

// The op's offsets into a record, which take too long to work out in a kernel.
struct RecordLayout {
  explicit RecordLayout(const ExpertsOp& op)
      : down(op.down_offset()),
        gate_up_biases(op.biased ? op.gate_up_bias_offset() : 0),
        down_biases(op.biased ? op.down_bias_offset() : 0),
        bytes(op.record_bytes()) {}

  size_t down;
  size_t gate_up_biases;  // 0 for none.
  size_t down_biases;
  size_t bytes;
};

// One that is Q8_0, and follows the op's own choices. It has twice the bytes, so it counts as two.
struct SharedExpert {
  using Format = PartFormat<Q80Weights>;
  static constexpr int kWorth = 2;

  const std::byte* const* record = nullptr;  // Null for none.
  Weight gate_up;
  Weight down;
  size_t down_offset;
  TileShares shares;  // Of its gate and up.
};

template <class Format>
__device__ bool HasShared(const SharedExpert& expert) {
  return kIsPartFormat<Format> && expert.record != nullptr;
}

__device__ const float* BiasesOf(const std::byte* record, size_t offset) {
  return offset != 0 ? reinterpret_cast<const float*>(record + offset) : nullptr;
}

__device__ const std::byte* RecordOf(const ExpertsOp& op, const ExpertChoice& choice) {
  return reinterpret_cast<const std::byte*>(
      __ldcg(reinterpret_cast<const uint64_t*>(op.records) + __ldcg(&choice.expert)));
}

// For the blocks after those of the op's choices. They need no route.
__device__ void StreamSharedGateUp(const ExpertsOp& op, const SharedExpert& expert,
                                   StagedInputs& inputs, Bf16* inner) {
  const int block = (blockIdx.y - op.num_choices) * gridDim.x + blockIdx.x;
  if (block * expert.shares.size >= expert.shares.tiles) return;
  const TileRange range{expert.gate_up.At(*expert.record), block * expert.shares.size,
                        expert.shares.SizeOf(block), true};
  GateUpProduct<SharedExpert::Format> product(range, nullptr, 1, inputs.end());
  AwaitEarlierKernels();
  LetNextKernelStart();
  inputs.Fill<SharedExpert::Format, true>(TokenRow<float>(op.input, blockIdx.z), op.norm);
  __syncthreads();
  product.Finish(inputs, op.norm, [&](int, int col, float gate, float up) {
    inner[col] = Activate(op.activation, gate, up);
  });
}

// A block takes some tiles of choice y of token z. If they are few, memory would idle until the
// next kernel starts, so it also brings `ahead` bytes of the down projection into L2. With a route,
// each block finds its expert for itself, sooner than a kernel before could tell it.
template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 1)
    StreamGateUp(const __grid_constant__ ExpertsOp op, const __grid_constant__ RouteOp route,
                 RecordLayout layout, TileShares shares, uint32_t ahead, UpcomingPart upcoming,
                 const __grid_constant__ SharedExpert expert, Bf16* inner) {
  extern __shared__ uint4 shared[];
  __shared__ const std::byte* found;
  __shared__ const std::byte* records[kMostRoutedExperts + 1];
  const int cols = op.input.cols;
  const bool routes = route.top_k > 0;
  const bool is_last = threadIdx.x == kStreamThreads - 1;
  const unsigned block = blockIdx.y * gridDim.x + blockIdx.x;
  const int choices = op.num_choices + HasShared<Format>(expert);
  inner += (blockIdx.z * choices + min(blockIdx.y, op.num_choices)) * op.down.cols;
  StagedInputs inputs(shared, 1, cols);
  if (HasShared<Format>(expert) && blockIdx.y >= op.num_choices) {
    StreamSharedGateUp(op, expert, inputs, inner);
    return upcoming.Prefetch(block);
  }
  if (routes && threadIdx.x < op.num_experts) records[threadIdx.x] = op.records[threadIdx.x];
  if (blockIdx.x == 0) {
    PrefetchFloats(op.norm.scale, cols);
    PrefetchFloats(reinterpret_cast<const float*>(op.records), 2 * op.num_experts);
  }
  __syncthreads();
  AwaitEarlierKernels();

  // The inputs come first, as they would otherwise queue behind the weights.
  if (routes && UniformWarp() == kStreamWarps - 1) {
    const ExpertChoice choice = RouteBySoftmax<kMostRoutedExperts / kWarpSize>(route, blockIdx.z);
    if (Lane() == blockIdx.y) found = records[choice.expert];
    if (blockIdx.x == gridDim.x - 1 && blockIdx.y == 0) {
      WriteChoice(route, blockIdx.z, choice);
      __threadfence();
    }
  } else if (is_last) {
    found = RecordOf(op, op.choices[blockIdx.z * op.choice_stride + blockIdx.y]);
  }
  inputs.Fill<Format, true>(TokenRow<float>(op.input, blockIdx.z), op.norm);
  __syncthreads();
  LetNextKernelStart();  // It reads the choices at once.
  const std::byte* record = found;
  if (record == nullptr) return;
  const TileRange range{op.gate_up.At(record), static_cast<int>(blockIdx.x) * shares.size,
                        shares.SizeOf(blockIdx.x), true};
  GateUpProduct<Format> product(range, BiasesOf(record, layout.gate_up_biases), 1, inputs.end());
  if (const size_t from = layout.down + blockIdx.x * size_t{ahead};
      is_last && product.is_short() && from < layout.bytes) {
    PrefetchRange(record + from, min(size_t{ahead}, layout.bytes - from));
  }
  product.Finish(inputs, op.norm, [&](int, int col, float gate, float up) {
    inner[col] = Activate(op.activation, gate, up);
  });
  upcoming.Prefetch(block);
}

// The same tiles of some choices' down projections, with the choices innermost.
struct DownTiles {
  static constexpr bool kMayBeAbsent = true;

  __device__ void Seek(int tile) {
    choice = InputRowOf(tile) - first_choice;
    upper = first_row + tile / by_choices * kTileRows + Lane() / 4;
  }
  __device__ void Advance(bool next) {
    choice += next;
    if (choice == choices) choice = 0, upper += kTileRows;
  }
  __device__ Weight weight() const { return down.At(weights[first_choice + choice]); }
  __device__ int row(int i) const { return min(upper + 8 * i, down.rows - 1); }
  __device__ int InputRowOf(int tile) const {
    return first_choice + tile - tile / by_choices * choices;
  }

  const Weight& down;
  const std::byte* const* weights;
  int first_row;
  int first_choice;
  int choices;
  Divisor by_choices{choices};
  int choice;
  int upper;
};

// A block takes the same tiles of each choice of one token.
template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 1)
    StreamDown(const __grid_constant__ ExpertsOp op, RecordLayout layout, TileShares shares,
               UpcomingPart upcoming, const __grid_constant__ SharedExpert expert,
               const Bf16* inner) {
  extern __shared__ uint4 shared[];
  __shared__ const std::byte* weights[kMaxChoices];
  // At the end, half a warp takes a row, with a lane for each choice.
  static_assert(kMaxChoices == kTileRows);
  const int choices = op.num_choices + HasShared<Format>(expert);
  const int choice = threadIdx.x % kMaxChoices;
  const bool is_shared = HasShared<Format>(expert) && choice == op.num_choices;
  const ExpertChoice& chosen = op.choices[blockIdx.y * op.choice_stride + min(choice, choices - 1)];
  const float share = __ldcg(&chosen.weight);
  if (threadIdx.x < kMaxChoices && !is_shared) {
    const std::byte* record = choice < choices ? RecordOf(op, chosen) : nullptr;
    weights[choice] = record != nullptr ? record + layout.down : nullptr;
  }
  if (is_shared && threadIdx.x == kWarpSize + choice)
    weights[choice] = *expert.record + expert.down_offset;
  const int size = shares.SizeOf(blockIdx.x);
  const int first_row = blockIdx.x * shares.size * kTileRows;
  StagedInputs inputs(shared, choices, op.down.cols);
  TileStream<Format, 1, DepthFor<Format>(48), DownTiles> stream(
      {op.down, weights, first_row, 0, op.num_choices}, size * op.num_choices, op.down.cols, 1,
      inputs.end());
  const int shared_sums = PartialBytes(size * op.num_choices, 1) / sizeof(float);
  TileStream<SharedExpert::Format, 1, 1, DownTiles> shared_stream(
      {expert.down, weights, first_row, op.num_choices, 1}, size, op.down.cols, 1,
      inputs.end() + shared_sums);
  __syncthreads();
  stream.Begin();
  if (HasShared<Format>(expert)) shared_stream.Begin();
  const std::byte* weight = weights[choice];
  const int rows = min(size * kTileRows, op.down.rows - first_row);
  RowTerms<Format> terms{};
  typename decltype(stream)::Parts parts{};
  const auto prepare = [&](unsigned i) {
    if (weight == nullptr || i >= rows) return;
    terms = RowTerms<Format>::Of(op.down.At(weight),
                                 BiasesOf(weight - layout.down, layout.down_biases), first_row + i);
    if (is_shared) {
      const auto [first, count] = shared_stream.PartsOf(i / kTileRows, 0, i % kTileRows);
      parts = {shared_sums + first, count};
    } else {
      parts = stream.PartsOf(i / kTileRows * op.num_choices + choice, 0, i % kTileRows);
    }
  };
  int i = threadIdx.x / kMaxChoices;
  prepare(i);
  AwaitEarlierKernels();
  LetNextKernelStart();
  inputs.Fill<Format>(inner + blockIdx.y * choices * op.down.cols, {});
  __syncthreads();
  upcoming.Prefetch(blockIdx.x);
  if (HasShared<Format>(expert)) shared_stream.Multiply(inputs);
  stream.Multiply(inputs);

  float* output = TokenRow<float>(op.output, blockIdx.y) + first_row;
#pragma unroll 1
  while (i < size * kTileRows) {
    const float y =
        WarpSum<kMaxChoices>(weight != nullptr ? share * terms.Apply(stream.Sum(parts)) : 0);
    if (choice == 0 && i < rows) atomicAdd(output + i, y);
    prepare(i += kHalfWarps);
  }
}

template <class Function>
void WithStreamedFormat(WeightFormat format, Function function) {
  if (!WithPartFormat(format, function)) WithFormat(format, function);
}

SharedExpert PlanShared(const RoutedExpertsOp& op, int blocks_of_choice) {
  const ExpertsOp& own = op.shared;
  if (own.num_choices == 0) return {};
  return {own.records + op.experts.num_experts, own.gate_up, own.down, own.down_offset(),
          TileShares::Of(own.gate_up.rows / kTileRows, SharedExpert::kWorth * blocks_of_choice, 1)};
}

}  // namespace

bool CanStream(const RoutedExpertsOp& routed) {
  const ExpertsOp& op = routed.experts;
  const ExpertsOp& shared = routed.shared;
  const bool has_parts =
      !op.is_split() && IsPartFormat(op.gate_up.format) && IsPartFormat(op.down.format);
  const bool shares_well =
      shared.num_choices == 0 ||
      (has_parts && !op.biased && !shared.biased && !shared.is_split() &&
       shared.gate_up.format == WeightFormat::kQ8_0 && shared.down.format == WeightFormat::kQ8_0 &&
       shared.down.cols == op.down.cols && op.num_choices < kMaxChoices);
  return (has_parts || HasStreamedFormats(op)) && shares_well && op.input.rows <= kMaxTokens &&
         std::max(StagedInputs::Bytes(1, op.input.cols),
                  StagedInputs::Bytes(op.num_choices + shared.num_choices, op.down.cols)) <=
             StagedInputs::kMaxBytes;
}

bool CanRouteInStream(const RouteOp& op) {
  return op.is_softmax() && op.num_experts <= kMostRoutedExperts;
}

void RunStreamedExperts(const Queue& queue, const RoutedExpertsOp& routed, void* inner) {
  const ExpertsOp& op = routed.experts;
  const int tokens = op.input.rows;
  const int choices = op.num_choices + routed.shared.num_choices;
  const int worth = op.num_choices + SharedExpert::kWorth * routed.shared.num_choices;
  const int wanted = queue.num_multiprocessors;
  const auto up =
      TileShares::Of(op.gate_up.rows / kTileRows, std::max(wanted / (tokens * worth), 1), 1);
  const auto down =
      TileShares::Of(CeilDiv(op.down.rows, kTileRows), std::max(wanted / tokens, 1), 1, worth);
  const RecordLayout layout(op);
  const SharedExpert expert = PlanShared(routed, up.blocks());
  const uint32_t ahead = PartBytes((layout.bytes - layout.down) / up.blocks() + 1);
  WithStreamedFormat(op.gate_up.format, [&]<class Format>(Format) {
    Launch(queue, StreamGateUp<Format>,
           {dim3(up.blocks(), worth, tokens), kStreamThreads,
            StagedInputs::Bytes(1, op.input.cols) + PartialBytes(up.size, 1)},
           op, routed.route, layout, up, ahead, UpcomingPart(queue.upcoming, down.blocks(), 0, 1),
           expert, static_cast<Bf16*>(inner));
  });
  WithStreamedFormat(op.down.format, [&]<class Format>(Format) {
    Launch(
        queue, StreamDown<Format>,
        {dim3(down.blocks(), tokens), kStreamThreads,
         StagedInputs::Bytes(choices, op.down.cols) + PartialBytes(down.size * op.num_choices, 1) +
             routed.shared.num_choices * PartialBytes(down.size, 1)},
        op, layout, down, UpcomingPart(queue.upcoming, down.blocks(), 1, 3), expert,
        static_cast<const Bf16*>(inner));
  });
}

}  // namespace sluice::cuda
