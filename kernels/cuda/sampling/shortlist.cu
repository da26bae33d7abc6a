// ShortlistOp and ScatterLogitsOp. A block takes a row, and is bound by latency.

#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/select.cuh"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 1024;

__global__ void __launch_bounds__(kThreads) Shortlist(ShortlistOp op, uint32_t* keys) {
  BeginKernel();
  const SampleRow row = op.rows[blockIdx.x];
  const int cols = op.logits.cols;
  const float* logits = TokenRow<float>(op.logits, blockIdx.x);
  float2* list = &As<float2>(TokenRow<float>(op.lists, blockIdx.x));
  keys += static_cast<size_t>(blockIdx.x) * cols;
#pragma unroll 4
  for (int col = threadIdx.x; col < cols; col += kThreads)
    keys[col] = OrderedBits(ShortlistOp::KeyOf(row, op.first_token + col, logits[col]));
  if (threadIdx.x < ShortlistOp::kSize) list[threadIdx.x] = {kNoToken, 0};
  __syncthreads();
  SelectBest(keys, cols, ShortlistOp::kSize, [&](int place, int col) {
    list[place] = {static_cast<float>(op.first_token + col), logits[col]};
  });
}

__global__ void __launch_bounds__(kThreads) ScatterLogits(ScatterLogitsOp op) {
  BeginKernel();
  float* logits = TokenRow<float>(op.logits, blockIdx.x);
  for (int col = threadIdx.x; col < op.logits.cols; col += kThreads) logits[col] = kMaskedScore;
  __syncthreads();
  for (int at = 2 * threadIdx.x; at < op.lists.cols; at += 2 * kThreads) {
    const float2 entry = As<float2>(TokenRow<float>(op.lists, blockIdx.x) + at);
    if (entry.x != kNoToken) logits[static_cast<int>(entry.x)] = entry.y;
  }
}

}  // namespace

size_t ScratchBytes(const Queue&, const ShortlistOp& op) {
  return sizeof(uint32_t) * op.logits.rows * op.logits.cols;
}

void Run(const Queue& queue, const ShortlistOp& op, Scratch scratch) {
  Launch(queue, Shortlist, {op.logits.rows, kThreads}, op, scratch.Take<uint32_t>(0));
}

void Run(const Queue& queue, const ScatterLogitsOp& op, Scratch) {
  Launch(queue, ScatterLogits, {op.logits.rows, kThreads}, op);
}

}  // namespace sluice::cuda
