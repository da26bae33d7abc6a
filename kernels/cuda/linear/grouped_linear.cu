// GroupedLinearOp. For a few tokens, blocks share each group's weight and stream it as the skinny
// product does. More go to cuBLASLt as a batch, with FP8 unpacked first.

#include <algorithm>

#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/linear/tile_stream.cuh"
#include "kernels/cuda/ops.h"

namespace sluice::cuda {
namespace {

constexpr int kMaxTokens = 8;

template <class Format>
__global__ void __launch_bounds__(kStreamThreads, 1)
    StreamGroups(const __grid_constant__ GroupedLinearOp op, TileShares shares, size_t stride) {
  extern __shared__ uint4 shared[];
  __shared__ int input_rows[kMaxTokens];
  const int tokens = op.input.rows;
  const int group = blockIdx.y;
  if (threadIdx.x < tokens) input_rows[threadIdx.x] = threadIdx.x * op.groups + group;
  const TileRange range{op.weight.At(PartOf<std::byte>(op.weight, group * stride)),
                        static_cast<int>(blockIdx.x) * shares.size, shares.SizeOf(blockIdx.x),
                        false};
  StagedInputs inputs(shared, tokens, op.weight.cols);
  RangeProduct<Format, kMaxTokens> product(range, nullptr, tokens, inputs.end());
  __syncthreads();
  AwaitEarlierKernels();
  LetNextKernelStart();
  inputs.Fill<Format>(op.input.data, {}, input_rows);
  __syncthreads();
  product.Finish(inputs, {}, [&](int token, int col, float y, float) {
    TokenRow(op.output, token)[group * op.weight.rows + col] = y;
  });
}

bool IsStreamed(const GroupedLinearOp& op) {
  return op.input.rows <= kMaxTokens &&
         StagedInputs::Bytes(op.input.rows, op.weight.cols) <= StagedInputs::kMaxBytes;
}

struct Buffers {
  Buffers(const GroupedLinearOp& op, Scratch& scratch)
      : plain{nullptr, WeightFormat::kBF16, op.weight.rows, op.weight.cols},
        workspace(scratch.Take<std::byte>(BlasProduct::kWorkspaceBytes)),
        widened(scratch.Take<std::byte>(
            IsQuantised(op.weight.format) ? op.groups * WeightBytes(plain) : 0)) {}

  Weight plain;
  std::byte* workspace;
  std::byte* widened;
};

}  // namespace

size_t ScratchBytes(const Queue&, const GroupedLinearOp& op) {
  return IsStreamed(op) ? 0 : MeasureScratch<Buffers>(op);
}

void Run(const Queue& queue, const GroupedLinearOp& op, Scratch scratch) {
  const int tokens = op.input.rows;
  const bool quantised = IsQuantised(op.weight.format);
  if (IsStreamed(op)) {
    const auto shares = TileShares::Of(CeilDiv(op.weight.rows, kTileRows),
                                       std::max(queue.num_multiprocessors / op.groups, 1), tokens);
    return Launch(queue, quantised ? StreamGroups<Fp8BlockFormat> : StreamGroups<Bf16Format>,
                  {dim3(shares.blocks(), op.groups), kStreamThreads,
                   StagedInputs::Bytes(tokens, op.weight.cols) + PartialBytes(shares.size, tokens)},
                  op, shares, WeightBytes(op.weight));
  }
  const Buffers buffers(op, scratch);
  for (int group = 0; quantised && group < op.groups; ++group)
    RunWiden(queue, op.WeightOf(group), buffers.widened + group * WeightBytes(buffers.plain));
  Run(queue, BlasProduct{.input = op.input.data,
                         .weight = buffers.plain.At(quantised ? buffers.widened : op.weight.data),
                         .output = op.output,
                         .workspace = buffers.workspace,
                         .groups = op.groups});
}

}  // namespace sluice::cuda
