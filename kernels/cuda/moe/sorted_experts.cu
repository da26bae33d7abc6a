// The two products of an ExpertsOp whose choices are sorted by expert, while each expert has few
// tokens. A block's warps are at the same experts, so their inputs come through L1.

#include "kernels/cuda/moe/expert_stream.cuh"
#include "kernels/cuda/moe/streamed_experts.h"

namespace sluice::cuda {
namespace {

static_assert(SortedStream::kTokens == kStreamTokens);
constexpr int kMostItems = kStreamThreads / kStreamTokens;  // Of a block.

// Where a column lies in a row that StagedInputs would lay out for weights of so many bits.
__device__ int PlaceOf(int col, int element_bits) {
  const int shift = 3 - (31 - __clz(element_bits) - 1);  // Of the pieces in a lane's part.
  const int piece = col >> 3;
  const int place =
      (piece & ~((4 << shift) - 1)) + (piece & ((1 << shift) - 1)) * 4 + (piece >> shift & 3);
  return 8 * place + (element_bits == 4 ? col % 4 * 2 + col % 8 / 4 : col % 8);
}

// A block takes a token, and writes its normed row in that order.
template <class Format>
__global__ void __launch_bounds__(kStreamThreads)
    PrepareInputs(Activations input, RmsNorm norm, Bf16* output) {
  LetNextKernelStart();
  if (blockIdx.x == 0) PrefetchFloats(norm.scale, input.cols);
  AwaitEarlierKernels();
  const float4* x = reinterpret_cast<const float4*>(TokenRow<float>(input, blockIdx.x));
  const float4* scales = reinterpret_cast<const float4*>(norm.scale);
  float squares = 0;
  for (int i = threadIdx.x; i < input.cols / 4; i += kStreamThreads) squares += Dot(x[i], x[i]);
  const float inverse = rsqrtf(BlockSum(squares) / input.cols + norm.epsilon);
  output += blockIdx.x * ArrangedCols(input.cols);
  for (int i = 2 * threadIdx.x; i < ArrangedCols(input.cols) / 4; i += 2 * kStreamThreads) {
    As<uint4>(output + PlaceOf(4 * i, 16 / Format::kPieces)) =
        i >= input.cols / 4
            ? uint4{}
            : Format::Arrange(Pack(x[i] * inverse * scales[i], x[i + 1] * inverse * scales[i + 1]));
  }
}

// Rows that an item lacks repeat its last input, and have the output -1.
struct Item {
  const std::byte* record;
  int inputs[kStreamTokens];
  int outputs[kStreamTokens];
};

template <class Format, bool kIsGated>
struct SortedWork {
  static constexpr bool kGated = kIsGated;

  __device__ Stretch Next() {
    return tiles.Next([&](int item) { return items[item].record; });
  }
  __device__ const uint4* InputsOf(const Stretch& stretch) const {
    const size_t row = items[stretch.item].inputs[Lane() / 4];
    return static_cast<const uint4*>(kGated ? sorted.normed : sorted.inner) +
           row * (ArrangedCols(kGated ? op.input.cols : op.down.cols) / 8);
  }

  __device__ void Finish(const Stretch& stretch, float4 sums, RowTerms<Format> upper,
                         RowTerms<Format> lower) const {
    const int col = (kGated ? 8 : kTileRows) * stretch.tile + Lane() / 4;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = items[stretch.item].outputs[Lane() % 4 * 2 + i];
      const float first = upper.Apply((&sums.x)[i]);
      const float second = lower.Apply((&sums.z)[i]);
      if (row < 0) continue;
      if (kGated) {
        const int padded = ArrangedCols(op.down.cols);
        Bf16* inner = static_cast<Bf16*>(sorted.inner) + row * padded;
        inner[PlaceOf(col, down_bits)] = Activate(op.activation, first, second);
        // The last tile also writes the padding.
        for (int rest = col + 8; rest >= op.down.cols && rest < padded; rest += 8)
          inner[PlaceOf(rest, down_bits)] = 0.0F;
      } else {
        Bf16* output = static_cast<Bf16*>(sorted.outputs) + row * op.down.rows + col;
        output[0] = first;
        if (col + 8 < op.down.rows) output[8] = second;
      }
    }
  }

  const ExpertsOp& op;
  const SortedStream& sorted;
  const Item* items;
  WholeTiles<Format>& tiles;
  int down_bits;
};

template <class Format, bool kGated>
__global__ void __launch_bounds__(kStreamThreads, 1)
    StreamSorted(const __grid_constant__ ExpertsOp op, const __grid_constant__ ExpertMatrix matrix,
                 const __grid_constant__ SortedStream sorted, int down_bits) {
  __shared__ Item items[kMostItems];
  // The first product lets the second start only once the choices are sorted.
  if (kGated) AwaitEarlierKernels();
  if (kGated) LetNextKernelStart();
  WholeTiles<Format> tiles(matrix, __ldcg(sorted.choices.tile_count));
  const int first = tiles.first_item();
  if (const int own = threadIdx.x / kStreamTokens; first + own < tiles.end_item()) {
    const ExpertTile expert = sorted.choices.tiles[first + own];
    const int column = threadIdx.x % kStreamTokens;
    const int entry = expert.first + min(column, expert.count - 1);
    items[own].record = expert.record;
    items[own].inputs[column] = kGated ? sorted.choices.tokens[entry] : entry;
    items[own].outputs[column] = column >= expert.count ? -1 : entry;
  }
  __syncthreads();
  SortedWork<Format, kGated> work{op, sorted, items - first, tiles, down_bits};
  ExpertStream<Format, SortedWork<Format, kGated>> stream(matrix, work);
  if (!kGated) AwaitEarlierKernels();
  if (!kGated) LetNextKernelStart();
  stream.Run();
}

}  // namespace

// With more choices for each expert, or too few rows to occupy the warps, the tiled product is
// faster.
bool CanStreamSorted(const Queue& queue, const ExpertsOp& op) {
  const double most_each = queue.warpgroup_mma ? 1.75 : 1.25;
  const int choices = op.input.rows * op.num_choices;
  const int tiles = std::min(choices, op.num_experts) * CeilDiv(op.down.rows, kTileRows);
  const bool is_short = op.down.cols <= 4096 || tiles >= kStreamWarps * queue.num_multiprocessors;
  return HasStreamedFormats(op) && is_short && choices <= most_each * op.num_experts &&
         choices * std::max(op.gate_up.rows, op.down.rows) / kTileRows < 1 << 20;
}

void Run(const Queue& queue, const ExpertsOp& op, const SortedStream& sorted) {
  const int choices = op.input.rows * op.num_choices;
  const int most_items = std::min(choices / kStreamTokens + op.num_experts, choices);
  const Grid grid{std::max(queue.num_multiprocessors, CeilDiv(most_items, kMostItems - 2)),
                  kStreamThreads};
  const int down_bits = std::min(InfoOf(op.down.format).element_bits, 16);
  WithFormat(op.gate_up.format, [&]<class Format>(Format) {
    Launch(queue, PrepareInputs<Format>, {op.input.rows, kStreamThreads}, op.input, op.norm,
           static_cast<Bf16*>(sorted.normed));
    Launch(queue, StreamSorted<Format, true>, grid, op, ExpertMatrix::GateUp(op), sorted,
           down_bits);
  });
  WithFormat(op.down.format, [&]<class Format>(Format) {
    Launch(queue, StreamSorted<Format, false>, grid, op, ExpertMatrix::Down(op), sorted, down_bits);
  });
}

}  // namespace sluice::cuda
