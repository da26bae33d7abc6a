// Each choice streams its expert's weights: one kernel does the norm, the gate and the up
// projection, and one the down projection and the sum. With more tokens, many choices
// share an expert, so they are sorted first, and each expert is streamed once.

#include "kernels/cuda/streamed_experts.h"
#include "kernels/cuda/tile_stream.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMaxTokens = 4;
// With more choices for each expert than this, the tiled product is faster.
constexpr double kMaxSortedChoices = 0.67;

__device__ const float* BiasesOf(const std::byte* record, size_t offset) {
  return reinterpret_cast<const float*>(record + offset);
}

// A block takes some tiles of one choice.
template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 1)
    StreamGateUp(const __grid_constant__ ExpertsOp op, Bf16* inner) {
  extern __shared__ uint4 shared[];
  const int cols = op.input.cols;
  if (blockIdx.x == 0) {
    PrefetchFloats(op.norm.scale, cols);
    PrefetchFloats(reinterpret_cast<const float*>(op.records), 2 * op.num_experts);
  }
  const TileRange range(op.gate_up.rows / kTileRows, blockIdx.x, gridDim.x);
  const ExpertChoice* choice = &op.choice(blockIdx.y);
  const float* x = static_cast<const float*>(op.input.data) + blockIdx.y / op.num_choices * cols;
  const std::byte* record = nullptr;
  const auto tiles = [&](int i) {
    return StreamedTile{op.gate_up.At(record), range.first + i, true, 0};
  };
  float* partials = reinterpret_cast<float*>(shared) + StagedInputs::Bytes(1, cols) / 4;
  TileStream<Format, 1, decltype(tiles)> stream(tiles, range.size, cols, 1, partials);
  AwaitEarlierKernels();
  LetNextKernelStart();

  // The inputs come first, as they would otherwise queue behind the weights.
  const int expert = __ldcg(&choice->expert);
  StagedInputs inputs(shared, 1, cols);
  inputs.Fill<Format>(x, op.norm);
  record = op.records[expert];
  if (record == nullptr) return;
  stream.Begin();
  const float* biases = BiasesOf(record, op.gate_up_bias_offset());
  if (op.biased && blockIdx.x == 0) PrefetchFloats(biases, op.gate_up.rows + op.down.rows);
  __syncthreads();
  stream.Multiply(inputs);

  for (int i = threadIdx.x; i < 8 * range.size; i += kStreamThreads) {
    const int col = 8 * range.first + i;
    const float2 bias = op.biased ? float2{biases[col], biases[op.down.cols + col]} : float2{};
    const float inverse = inputs.InverseRms(0, op.norm);
    inner[blockIdx.y * op.down.cols + col] =
        Activate(stream.Sum(i / 8, 0, i % 8) * inverse + bias.x,
                 stream.Sum(i / 8, 0, i % 8 + 8) * inverse + bias.y, op.limit);
  }
}

// A block takes the same tiles of each choice of one token.
template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 1)
    StreamDown(const __grid_constant__ ExpertsOp op, const Bf16* inner) {
  extern __shared__ uint4 shared[];
  __shared__ const std::byte* records[kMaxChoices];
  __shared__ float shares[kMaxChoices];
  const int choices = op.num_choices;
  const int cols = op.down.cols;
  if (threadIdx.x < choices) {
    const ExpertChoice& choice = op.choices[blockIdx.y * op.choice_stride + threadIdx.x];
    shares[threadIdx.x] = __ldcg(&choice.weight);
    records[threadIdx.x] = reinterpret_cast<const std::byte*>(
        __ldcg(reinterpret_cast<const uint64_t*>(op.records) + __ldcg(&choice.expert)));
  }
  __syncthreads();
  const TileRange range(CeilDiv(op.down.rows, kTileRows), blockIdx.x, gridDim.x);
  const auto tiles = [&](int i) {
    const std::byte* record = records[i % choices];
    return StreamedTile{op.down.At(record != nullptr ? record + op.down_offset() : nullptr),
                        range.first + i / choices, false, i % choices};
  };
  float* partials = reinterpret_cast<float*>(shared) + StagedInputs::Bytes(choices, cols) / 4;
  TileStream<Format, 1, decltype(tiles)> stream(tiles, range.size * choices, cols, 1, partials);
  stream.Begin();
  AwaitEarlierKernels();
  LetNextKernelStart();
  StagedInputs inputs(shared, choices, cols);
  inputs.Fill<Format>(inner + blockIdx.y * choices * cols, {});
  __syncthreads();
  stream.Multiply(inputs);

  // Half a warp takes a row, with a lane for each choice.
  static_assert(kMaxChoices == 16);
  const int choice = threadIdx.x % kMaxChoices;
  const std::byte* record = choice < choices ? records[choice] : nullptr;
  for (int i = threadIdx.x / kMaxChoices; i < range.size * kTileRows;
       i += kStreamThreads / kMaxChoices) {
    const int row = range.first * kTileRows + i;
    float y = 0;
    if (record != nullptr && row < op.down.rows) {
      const float bias = op.biased ? BiasesOf(record, op.down_bias_offset())[row] : 0;
      y = shares[choice] * (stream.Sum(i / kTileRows * choices + choice, 0, i % kTileRows) + bias);
    }
    y = WarpSum<kMaxChoices>(y);
    if (choice == 0 && row < op.down.rows)
      atomicAdd(static_cast<float*>(op.output.data) + blockIdx.y * op.down.rows + row, y);
  }
}

// The blocks share the weight's tiles for all tiles of tokens, laid end to end.
template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 1)
    StreamSorted(const __grid_constant__ ExpertsOp op, SortedStream sorted, bool gated) {
  extern __shared__ uint4 shared[];
  __shared__ int input_rows[SortedStream::kTokens];
  __shared__ int output_rows[SortedStream::kTokens];
  Weight weight = gated ? op.gate_up : op.down;
  const int weight_tiles = CeilDiv(weight.rows, kTileRows);
  const int shift = gated ? 3 : 4;  // The outputs of a tile, as a power of two.
  const int output_cols = gated ? op.down.cols : op.down.rows;
  Bf16* output = static_cast<Bf16*>(gated ? sorted.inner : sorted.outputs);
  float* partials = reinterpret_cast<float*>(shared) +
                    StagedInputs::Bytes(SortedStream::kTokens, weight.cols) / 4;
  if (gated && blockIdx.x == 0) PrefetchFloats(op.norm.scale, weight.cols);
  AwaitEarlierKernels();
  LetNextKernelStart();

  const TileRange range(*sorted.num_tiles * weight_tiles, blockIdx.x, gridDim.x);
  for (int at = range.first, size = 0; at < range.first + range.size; at += size) {
    const ExpertTile expert = sorted.tiles[at / weight_tiles];
    const int first = at % weight_tiles;
    size = min(min(weight_tiles - first, range.first + range.size - at), MostTiles(expert.count));
    const int entry = expert.first + min(static_cast<int>(threadIdx.x), expert.count - 1);
    const int other_row = (gated ? sorted.tokens : sorted.choices)[entry];
    weight.data = expert.record + (gated ? 0 : op.down_offset());
    const auto tiles = [&](int i) { return StreamedTile{weight, first + i, gated, 0}; };
    TileStream<Format, 1, decltype(tiles)> stream(tiles, size, weight.cols, expert.count, partials);
    stream.Begin();
    __syncthreads();
    if (threadIdx.x < expert.count) {
      input_rows[threadIdx.x] = gated ? other_row : entry;
      output_rows[threadIdx.x] = gated ? entry : other_row;
    }
    __syncthreads();
    StagedInputs inputs(shared, expert.count, weight.cols);
    inputs.Fill<Format>(gated ? op.input.data : sorted.inner, gated ? op.norm : RmsNorm{},
                        input_rows);
    __syncthreads();
    stream.Multiply(inputs);

    const float* biases =
        BiasesOf(expert.record, gated ? op.gate_up_bias_offset() : op.down_bias_offset());
    for (int i = threadIdx.x; i < (size << shift) * expert.count; i += kStreamThreads) {
      const int token = i / (size << shift);
      const int offset = i - token * (size << shift);
      const int tile = offset >> shift;
      const int col = (first << shift) + offset;
      if (col >= output_cols) continue;
      const float inverse = gated ? inputs.InverseRms(token, op.norm) : 1;
      const auto result = [&](int row) {
        return stream.Sum(tile, token, row) * inverse +
               (op.biased ? biases[RowOfTile(weight, first + tile, row, gated)] : 0);
      };
      const int row = offset - (tile << shift);
      output[static_cast<size_t>(output_rows[token]) * output_cols + col] =
          gated ? Activate(result(row), result(row + 8), op.limit) : result(row);
    }
  }
}

}  // namespace

bool CanStreamSorted(const ExpertsOp& op) {
  return (op.input.rows <= SortedStream::kTokens ||
          op.input.rows * op.num_choices <= kMaxSortedChoices * op.num_experts) &&
         StagedInputs::Bytes(SortedStream::kTokens, std::max(op.input.cols, op.down.cols)) <=
             StagedInputs::kMaxBytes;
}

void Run(const Queue& queue, const ExpertsOp& op, const SortedStream& sorted) {
  WithFormat(op.gate_up.format, [&]<class Format>(Format) {
    for (const bool gated : {true, false}) {
      const size_t bytes =
          StagedInputs::Bytes(SortedStream::kTokens, gated ? op.input.cols : op.down.cols) +
          PartialBytes(MostTiles(1), 1);
      Launch(queue, StreamSorted<Format>, {queue.num_multiprocessors, kStreamThreads, bytes}, op,
             sorted, gated);
    }
  });
}

bool CanStream(const ExpertsOp& op) {
  return op.input.rows <= kMaxTokens &&
         std::max(StagedInputs::Bytes(1, op.input.cols),
                  StagedInputs::Bytes(op.num_choices, op.down.cols)) <= StagedInputs::kMaxBytes;
}

void RunStreamedExperts(const Queue& queue, const ExpertsOp& op, void* inner) {
  const int tokens = op.input.rows;
  const int choices = tokens * op.num_choices;
  const int wanted = queue.num_multiprocessors;
  const int up_tiles = op.gate_up.rows / kTileRows;
  const int up_blocks = BlocksFor(up_tiles, std::max(wanted / choices, 1), 1);
  const int down_tiles = CeilDiv(op.down.rows, kTileRows);
  const int down_blocks = BlocksFor(down_tiles, std::max(wanted / tokens, 1), 1, op.num_choices);
  WithFormat(op.gate_up.format, [&]<class Format>(Format) {
    Launch(queue, StreamGateUp<Format>,
           {dim3(up_blocks, choices), kStreamThreads,
            StagedInputs::Bytes(1, op.input.cols) + PartialBytes(CeilDiv(up_tiles, up_blocks), 1)},
           op, static_cast<Bf16*>(inner));
    Launch(queue, StreamDown<Format>,
           {dim3(down_blocks, tokens), kStreamThreads,
            StagedInputs::Bytes(op.num_choices, op.down.cols) +
                PartialBytes(CeilDiv(down_tiles, down_blocks) * op.num_choices, 1)},
           op, static_cast<const Bf16*>(inner));
  });
}

}  // namespace sluice::cuda
