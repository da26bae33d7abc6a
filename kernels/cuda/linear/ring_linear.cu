// Products of up to eight tokens with GGUF's formats, all in one kernel. Each block takes some
// tiles of one product. A gated one's tile is its gate's rows and then its up's.

#include <climits>
#include <utility>

#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/linear/linear_result.cuh"
#include "kernels/cuda/linear/ring_stream.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMostProducts = 4;

struct Product {
  int blocks() const { return CeilDiv(tiles, share); }

  LinearOp op;  // Its output may be wider.
  const std::byte* records[2];
  int up_row;  // The first, in its matrix.
  int outputs;
  int tiles;
  int share = 1;  // Of tiles, for each block.
  int first_block;
};

struct Products {
  Product products[kMostProducts];
  TileLayout layouts[2 * kMostProducts];
  int count = 0;
  RingShape shape;
};

template <bool kTwo>
struct LinearWork {
  static constexpr bool kTwoTokens = kTwo;
  static constexpr int kSums = 2;
  static constexpr int kSlots = 4;

  __device__ const TileLayout& layout(int number) const { return all.layouts[number]; }
  __device__ __forceinline__ static void WithWeights(WeightFormat format, auto function) {
    if (format == WeightFormat::kBF16) return function(PlainWeights<FloatType::kBF16>());
    WithGgufWeights(format, function);
  }
  __device__ bool Advance(Sweep&) const { return false; }

  __device__ RingStretch StretchAt(const Sweep& sweep, const WarpRun& run) const {
    const Product& product = all.products[sweep.kind];
    const int is_up = run.unit >= units ? 1 : 0;
    const int row = TileLayout::kRows * run.tile + is_up * product.up_row;
    const int unit = run.unit - is_up * units;
    return {product.records[is_up],
            2 * sweep.kind + is_up,
            row,
            row + 8,
            unit,
            min(run.left, units - unit),
            is_up};
  }
  __device__ const uint4* InputsOf(const Sweep&, const RingStretch&, int column) const {
    return inputs.Row(min(column, tokens - 1));
  }
  __device__ void Add(const Sweep&, const RingStretch& stretch, float4 part,
                      float4 (&sums)[kSums]) const {
    if (stretch.item == 0) sums[0] = sums[0] + part;
    if (stretch.item == 1) sums[1] = sums[1] + part;
  }

  __device__ void Finish(const Sweep& sweep, int tile, const float4 (&sums)[kSums]) const {
    const Product& product = all.products[sweep.kind];
    const LinearOp& op = product.op;
#pragma unroll 1
    for (int i = 0, token = Lane() % 4 * 2; i < 2 && token < tokens; ++i, ++token) {
      const float inverse = op.norm.scale != nullptr ? inputs.InverseRms(token, op.norm) : 1;
      const auto result = [&](float even, float odd, int row) {
        return (i == 0 ? even : odd) * inverse + (op.bias != nullptr ? op.bias[row] : 0);
      };
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int col = TileLayout::kRows * tile + 8 * half + Lane() / 4;
        if (col >= product.outputs) continue;
        const float* y = &sums[0].x + 2 * half;
        const float* up = &sums[1].x + 2 * half;
        WriteResult(op, token, col, result(y[0], y[1], col),
                    sweep.length > units ? result(up[0], up[1], product.outputs + col) : 0);
      }
    }
  }

  const Products& all;
  const StagedInputs& inputs;
  int tokens;
  int units;  // Of a matrix.
};

template <bool kTwoTokens>
__global__ void __launch_bounds__(kStreamThreads, 1)
    RingLinear(const __grid_constant__ Products all) {
  extern __shared__ __align__(16) std::byte shared[];
  int number = 0;
#pragma unroll
  for (int i = 1; i < kMostProducts; ++i)
    number += i < all.count && blockIdx.x >= all.products[i].first_block;
  const Product& product = all.products[number];
  const LinearOp& op = product.op;
  const int first = (blockIdx.x - product.first_block) * product.share;
  StagedInputs inputs(&As<uint4>(shared + all.shape.own), op.input.rows, op.input.cols,
                      all.shape.warps);
  const LinearWork<kTwoTokens> work{all, inputs, op.input.rows, CeilDiv(op.input.cols, kUnitCols)};
  const Sweep sweep{first, min(product.share, product.tiles - first),
                    (op.result == LinearOp::Result::kGated ? 2 : 1) * work.units, number};
  RingStream stream(work, all.shape, shared, sweep);
  if (op.norm.scale != nullptr && blockIdx.x == 0) PrefetchFloats(op.norm.scale, op.input.cols);
  AwaitEarlierKernels();
  LetNextKernelStart();
  inputs.Fill<NibbleOrder>(op.input.data, op.norm);
  __syncthreads();
  stream.Run(sweep);
}

// `up` is the matrix that has the up's rows, if the op is gated.
void Add(const Queue& queue, Products& all, const LinearOp& op, const Weight& up) {
  const bool gated = op.result == LinearOp::Result::kGated;
  const int outputs = gated ? op.output.cols : op.weight.rows;
  all.layouts[2 * all.count] = RingLayout(queue, op.weight);
  all.layouts[2 * all.count + 1] = RingLayout(queue, up);
  all.products[all.count++] = {
      op,
      {static_cast<const std::byte*>(op.weight.data), static_cast<const std::byte*>(up.data)},
      up.rows - outputs,
      outputs,
      CeilDiv(outputs, TileLayout::kRows)};
}

// Gives blocks more tiles until all run at once, first those that then have the fewest bytes.
int ShareTiles(const Queue& queue, Products& all) {
  const std::span products(all.products, all.count);
  const auto bytes_with_more = [&](const Product& product) {
    const TileLayout& layout = all.layouts[2 * (&product - all.products)];
    return product.blocks() == 1 ? INT_MAX : (product.share + 1) * layout.steps * layout.bytes;
  };
  while (true) {
    int blocks = 0;
    for (Product& product : products)
      product.first_block = std::exchange(blocks, blocks + product.blocks());
    if (blocks <= std::max(queue.num_multiprocessors, all.count)) return blocks;
    ++std::ranges::min_element(products, {}, bytes_with_more)->share;
  }
}

}  // namespace

bool TryRingLinear(const Queue& queue, const MixedLinearOp& op) {
  const LinearOp& whole = op.whole;
  const bool has_small = op.small.weight.rows > 0;
  const auto is_gguf = [](const Weight& weight) { return IsGgufFormat(weight.format); };
  const auto suits = [](const Weight& weight) {
    return weight.format != WeightFormat::kNvfp4 && TileLayout::Suits(weight);
  };
  if (whole.input.rows > kRingTokens || op.matrices.size() + has_small > kMostProducts ||
      std::ranges::none_of(op.matrices, is_gguf) || !std::ranges::all_of(op.matrices, suits) ||
      (has_small && !suits(op.small.weight)))
    return false;

  Products all;
  LinearOp part = whole;
  for (const Weight& matrix : op.matrices) {
    part.weight = matrix;
    if (whole.result == LinearOp::Result::kGated) {
      Add(queue, all, part, op.matrices.back());
      break;
    }
    Add(queue, all, part, matrix);
    part.output.data =
        static_cast<std::byte*>(part.output.data) + SizeOf(part.output.type) * matrix.rows;
    if (part.bias != nullptr) part.bias += matrix.rows;
  }
  if (has_small) Add(queue, all, op.small, op.small.weight);

  const size_t staged = StagedInputs::Bytes(whole.input.rows, whole.input.cols);
  const auto shape =
      RingShape::Fit(queue, all.layouts, whole.input.rows, LinearWork<false>::kSums, staged);
  if (!shape) return false;
  all.shape = *shape;
  const int blocks = ShareTiles(queue, all);
  Launch(queue, whole.input.rows <= 2 ? RingLinear<true> : RingLinear<false>,
         {blocks, shape->warps * kWarpSize, shape->own + staged}, all);
  return true;
}

}  // namespace sluice::cuda
