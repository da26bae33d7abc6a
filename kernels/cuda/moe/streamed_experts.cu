// Each choice streams its expert's weights: one kernel does the norm, the gate and the up
// projection, and one the down projection and the sum.

#include "kernels/cuda/linear/tile_stream.cuh"
#include "kernels/cuda/moe/route.cuh"
#include "kernels/cuda/moe/streamed_experts.h"
#include "kernels/cuda/moe/upcoming.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMaxTokens = 4;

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

__device__ const float* BiasesOf(const std::byte* record, size_t offset) {
  return offset != 0 ? reinterpret_cast<const float*>(record + offset) : nullptr;
}

__device__ const std::byte* RecordOf(const ExpertsOp& op, const ExpertChoice& choice) {
  return reinterpret_cast<const std::byte*>(
      __ldcg(reinterpret_cast<const uint64_t*>(op.records) + __ldcg(&choice.expert)));
}

// A block takes some tiles of choice y of token z. If they are few, memory would idle until the
// next kernel starts, so it also brings `ahead` bytes of the down projection into L2. With a route,
// each block finds its expert for itself, sooner than a kernel before could tell it.
template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 1)
    StreamGateUp(const __grid_constant__ ExpertsOp op, const __grid_constant__ RouteOp route,
                 RecordLayout layout, TileShares shares, uint32_t ahead, UpcomingPart upcoming,
                 Bf16* inner) {
  extern __shared__ uint4 shared[];
  __shared__ const std::byte* found;
  __shared__ const std::byte* records[kMostRoutedExperts + 1];
  const int cols = op.input.cols;
  const bool routes = route.top_k > 0;
  if (routes && threadIdx.x < op.num_experts) records[threadIdx.x] = op.records[threadIdx.x];
  if (blockIdx.x == 0) {
    PrefetchFloats(op.norm.scale, cols);
    PrefetchFloats(reinterpret_cast<const float*>(op.records), 2 * op.num_experts);
  }
  const bool is_last = threadIdx.x == kStreamThreads - 1;
  StagedInputs inputs(shared, 1, cols);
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
  RangeProduct<Format, 1, 6> product(range, BiasesOf(record, layout.gate_up_biases), 1,
                                     inputs.end());
  if (const size_t from = layout.down + blockIdx.x * size_t{ahead};
      is_last && product.is_short() && from < layout.bytes) {
    PrefetchRange(record + from, min(size_t{ahead}, layout.bytes - from));
  }
  inner += (blockIdx.z * op.num_choices + blockIdx.y) * op.down.cols;
  product.Finish(inputs, op.norm, [&](int, int col, float gate, float up) {
    inner[col] = Activate(op.activation, gate, up);
  });
  upcoming.Prefetch(blockIdx.y * gridDim.x + blockIdx.x);
}

// The same tiles of each choice's down projection, with the choices innermost.
struct DownTiles {
  static constexpr bool kMayBeAbsent = true;

  __device__ void Seek(int tile) {
    choice = InputRowOf(tile);
    upper = first_row + tile / by_choices * kTileRows + Lane() / 4;
  }
  __device__ void Advance(bool next) {
    choice += next;
    if (choice == op.num_choices) choice = 0, upper += kTileRows;
  }
  __device__ Weight weight() const { return op.down.At(weights[choice]); }
  __device__ int row(int i) const { return min(upper + 8 * i, op.down.rows - 1); }
  __device__ int InputRowOf(int tile) const { return tile - tile / by_choices * op.num_choices; }

  const ExpertsOp& op;
  const std::byte* const* weights;
  int first_row;
  Divisor by_choices{op.num_choices};
  int choice;
  int upper;
};

// A block takes the same tiles of each choice of one token.
template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 1)
    StreamDown(const __grid_constant__ ExpertsOp op, RecordLayout layout, TileShares shares,
               UpcomingPart upcoming, const Bf16* inner) {
  extern __shared__ uint4 shared[];
  __shared__ const std::byte* weights[kMaxChoices];
  // At the end, half a warp takes a row, with a lane for each choice.
  static_assert(kMaxChoices == kTileRows);
  const int choices = op.num_choices;
  const int choice = threadIdx.x % kMaxChoices;
  const ExpertChoice& chosen = op.choices[blockIdx.y * op.choice_stride + min(choice, choices - 1)];
  const float share = __ldcg(&chosen.weight);
  if (threadIdx.x < kMaxChoices) {
    const std::byte* record = RecordOf(op, chosen);
    weights[choice] = record != nullptr && choice < choices ? record + layout.down : nullptr;
  }
  const int size = shares.SizeOf(blockIdx.x);
  const DownTiles tiles{op, weights, static_cast<int>(blockIdx.x) * shares.size * kTileRows};
  StagedInputs inputs(shared, choices, op.down.cols);
  TileStream<Format, 1, 4, DownTiles> stream(tiles, size * choices, op.down.cols, 1, inputs.end());
  __syncthreads();
  stream.Begin();
  const std::byte* weight = weights[choice];
  const int rows = min(size * kTileRows, op.down.rows - tiles.first_row);
  RowTerms<Format> terms{};
  typename decltype(stream)::Parts parts{};
  const auto prepare = [&](unsigned i) {
    if (weight == nullptr || i >= rows) return;
    terms =
        RowTerms<Format>::Of(op.down.At(weight), BiasesOf(weight - layout.down, layout.down_biases),
                             tiles.first_row + i);
    parts = stream.PartsOf(i / kTileRows * choices + choice, 0, i % kTileRows);
  };
  int i = threadIdx.x / kMaxChoices;
  prepare(i);
  AwaitEarlierKernels();
  LetNextKernelStart();
  inputs.Fill<Format>(inner + blockIdx.y * choices * op.down.cols, {});
  __syncthreads();
  upcoming.Prefetch(blockIdx.x);
  stream.Multiply(inputs);

  float* output = TokenRow<float>(op.output, blockIdx.y) + tiles.first_row;
#pragma unroll 1
  while (i < size * kTileRows) {
    const float y =
        WarpSum<kMaxChoices>(weight != nullptr ? share * terms.Apply(stream.Sum(parts)) : 0);
    if (choice == 0 && i < rows) atomicAdd(output + i, y);
    prepare(i += kHalfWarps);
  }
}

}  // namespace

bool CanStream(const ExpertsOp& op) {
  return HasStreamedFormats(op) && op.input.rows <= kMaxTokens &&
         std::max(StagedInputs::Bytes(1, op.input.cols),
                  StagedInputs::Bytes(op.num_choices, op.down.cols)) <= StagedInputs::kMaxBytes;
}

bool CanRouteInStream(const RouteOp& op) {
  return op.is_softmax() && op.num_experts <= kMostRoutedExperts;
}

void RunStreamedExperts(const Queue& queue, const ExpertsOp& op, void* inner,
                        const RouteOp& route) {
  const int tokens = op.input.rows;
  const int choices = tokens * op.num_choices;
  const int wanted = queue.num_multiprocessors;
  const auto up = TileShares::Of(op.gate_up.rows / kTileRows, std::max(wanted / choices, 1), 1);
  const auto down = TileShares::Of(CeilDiv(op.down.rows, kTileRows), std::max(wanted / tokens, 1),
                                   1, op.num_choices);
  const RecordLayout layout(op);
  const uint32_t ahead = PartBytes((layout.bytes - layout.down) / up.blocks() + 1);
  WithFormat(op.gate_up.format, [&]<class Format>(Format) {
    Launch(queue, StreamGateUp<Format>,
           {dim3(up.blocks(), op.num_choices, tokens), kStreamThreads,
            StagedInputs::Bytes(1, op.input.cols) + PartialBytes(up.size, 1)},
           op, route, layout, up, ahead, UpcomingPart(queue.upcoming, down.blocks(), 0, 1),
           static_cast<Bf16*>(inner));
  });
  WithFormat(op.down.format, [&]<class Format>(Format) {
    Launch(queue, StreamDown<Format>,
           {dim3(down.blocks(), tokens), kStreamThreads,
            StagedInputs::Bytes(op.num_choices, op.down.cols) +
                PartialBytes(down.size * op.num_choices, 1)},
           op, layout, down, UpcomingPart(queue.upcoming, down.blocks(), 1, 3),
           static_cast<const Bf16*>(inner));
  });
}

}  // namespace sluice::cuda
