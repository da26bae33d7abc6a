// LinearOp for up to 16 tokens, whole in one kernel. Staging inputs takes longer than reading a
// small weight from L2, so there the blocks also divide the tokens. A router may then have more.

#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/linear/linear_result.cuh"
#include "kernels/cuda/linear/streamed_gguf.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMaxTokens = 16;
constexpr int kSmallTiles = 2;  // For each block of the smaller product of a pair.

template <class Format, int kTokens>
__device__ void MultiplyShare(const LinearOp& op, TileShares shares, int block, int group) {
  extern __shared__ uint4 shared[];
  const int first = blockIdx.y * group;
  const int tokens = kTokens == 1 ? 1 : min(group, op.input.rows - first);
  const int cols = op.weight.cols;
  const TileRange range{op.weight, block * shares.size, shares.SizeOf(block),
                        op.result == LinearOp::Result::kGated};
  StagedInputs inputs(shared, tokens, cols);
  RangeProduct<Format, kTokens> product(range, op.bias, tokens, inputs.end());
  if (op.norm.scale != nullptr && blockIdx.x == 0) PrefetchFloats(op.norm.scale, cols);
  AwaitEarlierKernels();
  LetNextKernelStart();
  inputs.Fill<Format, kTokens == 1>(
      static_cast<const std::byte*>(op.input.data) + SizeOf(op.input.type) * first * cols, op.norm);
  __syncthreads();
  product.Finish(inputs, op.norm, [&](int token, int col, float y, float up) {
    WriteResult(op, first + token, col, y, up);
  });
}

template <class Format, int kTokens>
__global__ void __launch_bounds__(kStreamThreads, 1)
    SkinnyLinear(const __grid_constant__ LinearPairOp op, TileShares large, TileShares small,
                 int small_blocks, int group) {
  const int block = blockIdx.x;
  if (block >= small_blocks) {
    MultiplyShare<Format, kTokens>(op.large, large, block - small_blocks, group);
  } else if (std::is_same_v<Format, Q80Format> && op.small.weight.format == WeightFormat::kQ8_0) {
    MultiplyShare<Q80Format, kTokens>(op.small, small, block, group);
  } else {
    MultiplyShare<Bf16Format, kTokens>(op.small, small, block, group);
  }
}

int TilesOf(const LinearOp& op) { return CeilDiv(op.weight.rows, kTileRows); }

struct Division {
  int group = 0;  // Of tokens. 0 if none suits.
  int groups = 0;
  TileShares shares{};
};

// That with which a block reads the fewest bytes. Past kMostBlockBytes, the other products are
// faster than several groups.
Division Divide(const Queue& queue, const LinearOp& op, int small_blocks) {
  constexpr size_t kMostBlockBytes = 200 << 10;
  const int processors = queue.num_multiprocessors;
  const int tokens = op.input.rows;
  Division best;
  size_t least = SIZE_MAX;
  for (int most = kMaxTokens; most > 0; most /= 2) {
    const int groups = CeilDiv(tokens, most);
    const int group = CeilDiv(tokens, groups);
    if (groups > (small_blocks > 0 ? 1 : processors)) break;
    if (StagedInputs::Bytes(group, op.input.cols) > StagedInputs::kMaxBytes) continue;
    const int wanted = std::max(processors - small_blocks, CeilDiv(processors, 2)) / groups;
    const auto shares = TileShares::Of(TilesOf(op), wanted, group);
    const size_t bytes = SizeOf(op.input.type) * group * op.input.cols +
                         RowBytes(op.weight) * kTileRows * shares.size;
    const bool has_waves = shares.blocks() > wanted;
    if (groups > 1 ? has_waves || bytes > kMostBlockBytes : has_waves && group > 8) continue;
    if (bytes >= least) continue;
    least = bytes;
    best = {group, groups, shares};
  }
  return best;
}

// For GGUF's other types the rings are as fast.
bool HasSkinnyFormats(const LinearOp& op, const LinearOp* beside) {
  const WeightFormat format = op.weight.format;
  const WeightFormat small = beside != nullptr ? beside->weight.format : WeightFormat::kBF16;
  if (format == WeightFormat::kQ8_0) return small == format || small == WeightFormat::kBF16;
  return !IsGgufFormat(format) && small == WeightFormat::kBF16;
}

TileShares SmallShares(const LinearOp* beside) {
  return {beside != nullptr ? TilesOf(*beside) : 0, kSmallTiles};
}

}  // namespace

bool IsSkinny(const Queue& queue, const LinearOp& op, const LinearOp* beside) {
  const bool is_router = !IsQuantised(op.weight.format) && op.weight.rows <= kMaxExperts &&
                         op.result == LinearOp::Result::kStore && op.output.type == FloatType::kF32;
  return HasSkinnyFormats(op, beside) && op.input.rows > 0 &&
         (op.input.rows <= kMaxTokens || is_router) &&
         Divide(queue, op, SmallShares(beside).blocks()).group > 0;
}

void RunSkinnyLinear(const Queue& queue, const LinearOp& op, const LinearOp* beside) {
  const TileShares small = SmallShares(beside);
  const Division division = Divide(queue, op, small.blocks());
  const int tokens = division.group;
  const TileShares large = division.shares;
  const Grid grid{dim3(small.blocks() + large.blocks(), division.groups), kStreamThreads,
                  StagedInputs::Bytes(tokens, op.input.cols) +
                      PartialBytes(std::max(large.size, small.size), tokens)};
  const auto launch = [&]<class Format>(Format) {
    Launch(queue,
           tokens == 1   ? SkinnyLinear<Format, 1>
           : tokens <= 8 ? SkinnyLinear<Format, 8>
                         : SkinnyLinear<Format, kMaxTokens>,
           grid, LinearPairOp{op, beside != nullptr ? *beside : LinearOp{}}, large, small,
           small.blocks(), tokens);
  };
  if (op.weight.format == WeightFormat::kQ8_0) return launch(Q80Format());
  WithFormat(op.weight.format, launch);
}

}  // namespace sluice::cuda
