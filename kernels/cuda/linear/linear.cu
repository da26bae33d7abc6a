// LinearOp. Rows that may be rounded to FP8 go to cuBLASLt where it has block-scaled FP8. Of the
// others, a few take one fused kernel, and up to hundreds our tiled product if the weight is
// quantised. All else goes to cuBLASLt in BF16, with a quantised weight unpacked into scratch
// first.

#include <algorithm>
#include <climits>

#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/warp.cuh"
#include "kernels/ops/fused.h"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
__global__ void AddBias(T* y, int cols, const float* bias) {
  BeginKernel();
  y += static_cast<size_t>(blockIdx.x) * cols;
  for (int i = threadIdx.x; i < cols; i += kThreads) y[i] = static_cast<float>(y[i]) + bias[i];
}

// A block takes a row, and a thread kWidth elements at a time.
template <int kWidth>
__global__ void Gate(Activation activation, const Bf16* gates, const Bf16* ups, size_t stride,
                     Activations output) {
  struct alignas(2 * kWidth) Vector {
    Bf16 at[kWidth];
  };
  BeginKernel();
  const int i = (blockIdx.y * kThreads + threadIdx.x) * kWidth;
  if (i >= output.cols) return;
  Vector gate = As<Vector>(gates + blockIdx.x * stride + i);
  const Vector up = As<Vector>(ups + blockIdx.x * stride + i);
#pragma unroll
  for (int j = 0; j < kWidth; ++j) gate.at[j] = Activate(activation, gate.at[j], up.at[j]);
  As<Vector>(TokenRow(output, blockIdx.x) + i) = gate;
}

// A thread takes eight elements, or the last few.
__global__ void SquareInPlace(Bf16* y, size_t size) {
  BeginKernel();
  const size_t first = (static_cast<size_t>(blockIdx.x) * kThreads + threadIdx.x) * 8;
  if (first + 8 > size) {
    for (size_t i = first; i < size; ++i) y[i] = SquaredRelu(y[i]);
    return;
  }
  uint4 pairs = As<uint4>(y + first);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair = Unpack((&pairs.x)[i]);
    (&pairs.x)[i] = Pack(SquaredRelu(pair.x), SquaredRelu(pair.y));
  }
  As<uint4>(y + first) = pairs;
}

bool IsGated(const LinearOp& op) {
  return op.result == LinearOp::Result::kGated || op.result == LinearOp::Result::kGatedByOutput;
}

struct WideBuffers {
  WideBuffers(const LinearOp& op, bool in_fp8, Scratch& scratch) {
    const size_t rows = op.input.rows;
    const size_t cols = op.input.cols;
    ungated = scratch.Take<Bf16>(IsGated(op) ? rows * op.weight.rows : 0);
    workspace = scratch.Take<std::byte>(BlasProduct::kWorkspaceBytes);
    if (in_fp8) {
      quantised = scratch.Take<std::byte>(rows * cols);
      scales = scratch.Take<float>(rows * cols / kFp8BlockSize);
    } else if (IsQuantised(op.weight.format)) {
      widened = scratch.Take<Bf16>(op.weight.rows * cols);
    }
  }

  Bf16* ungated = nullptr;
  std::byte* workspace = nullptr;
  std::byte* quantised = nullptr;
  float* scales = nullptr;
  Bf16* widened = nullptr;
};

// With more tokens than this, cuBLASLt is faster than our tiled product, even if the weight must be
// unpacked for it. It is slow on rows that are not aligned, as a router's may be. For few rows it
// has many kernels, each of which takes milliseconds to load at its first use.
int MaxTiledTokens(const Queue& queue, const Weight& weight) {
  if (weight.rows % 8 != 0 && weight.rows <= kMaxExperts) return INT_MAX;
  if (!IsQuantised(weight.format)) return weight.rows <= 96 ? 2048 : 0;
  return queue.warpgroup_mma ? 512 : 256;
}

bool IsWide(const Queue& queue, const LinearOp& op) {
  return !IsBatch(queue, op) && op.input.rows > MaxTiledTokens(queue, op.weight);
}

size_t NormedSize(const LinearOp& op) {
  return op.norm.scale != nullptr ? static_cast<size_t>(op.input.rows) * op.input.cols : 0;
}

LinearOp Slice(LinearOp op, int first, int rows) {
  for (Activations* part : {&op.input, &op.output}) {
    part->data = static_cast<std::byte*>(part->data) + SizeOf(part->type) * first * part->cols;
    part->rows = rows;
  }
  op.fp8_rows = {};
  return op;
}

// As much of it as a batch may have.
LinearOp AsBatch(const LinearOp& op) {
  return Slice(op, 0, std::min(op.input.rows, kMaxBatchTokens));
}

void RunWide(const Queue& queue, const LinearOp& op, const WideBuffers& buffers) {
  const int rows = op.input.rows;
  const bool gated = IsGated(op);
  const Activations y =
      gated ? Activations{buffers.ungated, FloatType::kBF16, rows, op.weight.rows} : op.output;
  BlasProduct product{
      op.input.data,    buffers.scales, op.weight, y, op.result == LinearOp::Result::kAdd,
      buffers.workspace};
  if (buffers.quantised != nullptr) {
    RunQuantise(queue, op, buffers.quantised, buffers.scales);
    product.input = buffers.quantised;
  } else if (buffers.widened != nullptr) {
    RunWiden(queue, op.weight, buffers.widened);
    product.weight = {buffers.widened, WeightFormat::kBF16, op.weight.rows, op.weight.cols};
  }
  Run(queue, product);
  if (op.bias != nullptr && y.type == FloatType::kF32) {
    Launch(queue, AddBias<float>, {rows, kThreads}, static_cast<float*>(y.data), y.cols, op.bias);
  } else if (op.bias != nullptr) {
    Launch(queue, AddBias<Bf16>, {rows, kThreads}, static_cast<Bf16*>(y.data), y.cols, op.bias);
  }
  if (op.result == LinearOp::Result::kSquaredRelu) {
    const size_t size = static_cast<size_t>(rows) * y.cols;
    Launch(queue, SquareInPlace, {(size + 8 * kThreads - 1) / (8 * kThreads), kThreads},
           static_cast<Bf16*>(y.data), size);
  }
  if (op.result == LinearOp::Result::kGated) {
    RunActivate(queue, op.activation, buffers.ungated, buffers.ungated + op.output.cols, y.cols,
                op.output);
  } else if (gated) {
    RunActivate(queue, op.activation, op.output.data, buffers.ungated, y.cols, op.output);
  }
}

// The products have one input, which is normed once.
void RunWideInBf16(const Queue& queue, std::initializer_list<LinearOp> products, Scratch scratch) {
  const LinearOp& first = *products.begin();
  Activations input = first.input;
  if (first.norm.scale != nullptr) {
    input = {scratch.Take<Bf16>(NormedSize(first)), FloatType::kBF16, input.rows, input.cols};
    RunNormalize(queue, first.input, first.norm, input.data);
  }
  for (LinearOp op : products) {
    op.input = input;
    op.norm = {};
    Scratch rest = scratch;
    RunWide(queue, op, WideBuffers(op, /*in_fp8=*/false, rest));
  }
}

void RunUnrounded(const Queue& queue, const LinearOp& op, Scratch scratch) {
  if (op.input.rows == 0) return;
  if (IsSkinny(queue, op)) return RunSkinnyLinear(queue, op);
  if (TryRingLinear(queue, {op, {&op.weight, 1}})) return;
  if (IsBatch(queue, op)) return RunBatchLinear(queue, op, nullptr, scratch);
  if (!IsWide(queue, op)) return RunTiledLinear(queue, op, scratch);
  RunWideInBf16(queue, {op}, scratch);
}

// cuBLASLt takes FP8 rows in fours, so those left over are rounded for our own kernels.
constexpr int kFp8RowMultiple = 4;

void RunInFp8(const Queue& queue, const LinearOp& op, Scratch scratch) {
  const int rows = op.input.rows / kFp8RowMultiple * kFp8RowMultiple;
  if (Scratch all = scratch; rows > 0)
    RunWide(queue, Slice(op, 0, rows), WideBuffers(op, /*in_fp8=*/true, all));
  LinearOp rest = Slice(op, rows, op.input.rows - rows);
  if (rest.input.rows == 0) return;
  Bf16* rounded = scratch.Take<Bf16>(kFp8RowMultiple * op.input.cols);
  RunQuantise(queue, rest, rounded, nullptr);
  rest.input = {rounded, FloatType::kBF16, rest.input.rows, rest.input.cols};
  rest.norm = {};
  RunUnrounded(queue, rest, scratch);
}

bool RoundsSomeRows(const Queue& queue, const LinearOp& op) {
  return op.fp8_rows.count > 0 && QuantisesInput(queue, op);
}

}  // namespace

void RunActivate(const Queue& queue, Activation activation, const void* gate, const void* up,
                 int stride, const Activations& output) {
  const int width = output.cols % 8 == 0 ? 8 : 1;
  Launch(queue, width == 8 ? Gate<8> : Gate<1>,
         {dim3(output.rows, CeilDiv(output.cols, kThreads * width)), kThreads}, activation,
         static_cast<const Bf16*>(gate), static_cast<const Bf16*>(up), stride, output);
}

// cuBLASLt wants whole blocks, and the scales of a row of blocks at a multiple of 16 bytes.
bool QuantisesInput(const Queue& queue, const LinearOp& op) {
  const bool is_fp8 =
      op.weight.format == WeightFormat::kFp8Block || op.weight.format == WeightFormat::kFp8;
  return queue.block_fp8 && is_fp8 && op.weight.rows % kFp8BlockSize == 0 &&
         op.weight.cols % (4 * kFp8BlockSize) == 0;
}

size_t ScratchBytes(const Queue& queue, const LinearOp& op) {
  Scratch wide;
  if (IsWide(queue, op)) {
    wide.Take<Bf16>(NormedSize(op));
    WideBuffers(op, /*in_fp8=*/false, wide);
  }
  Scratch in_fp8;
  Scratch tiled;
  if (RoundsSomeRows(queue, op)) {
    WideBuffers(op, /*in_fp8=*/true, in_fp8);
    tiled.Take<Bf16>(kFp8RowMultiple * op.input.cols);
  }
  const int rows = std::min(op.input.rows, MaxTiledTokens(queue, op.weight));
  tiled.Take<std::byte>(std::max(rows > 0 ? TiledLinearScratchBytes(queue, Slice(op, 0, rows)) : 0,
                                 BatchLinearScratchBytes(queue, AsBatch(op), nullptr)));
  return std::max({wide.used(), in_fp8.used(), tiled.used()});
}

void Run(const Queue& queue, const LinearOp& op, Scratch scratch) {
  if (!RoundsSomeRows(queue, op)) return RunUnrounded(queue, op, scratch);
  const auto [first, count] = op.fp8_rows;
  RunUnrounded(queue, Slice(op, 0, first), scratch);
  RunInFp8(queue, Slice(op, first, count), scratch);
  RunUnrounded(queue, Slice(op, first + count, op.input.rows - first - count), scratch);
}

size_t ScratchBytes(const Queue& queue, const LinearPairOp& op) {
  const LinearOp small = AsBatch(op.small);
  return std::max({ScratchBytes(queue, op.large), ScratchBytes(queue, op.small),
                   BatchLinearScratchBytes(queue, AsBatch(op.large), &small)});
}

void Run(const Queue& queue, const LinearPairOp& op, Scratch scratch) {
  const bool rounds = RoundsSomeRows(queue, op.large);
  if (!rounds && IsSkinny(queue, op.large, &op.small))
    return RunSkinnyLinear(queue, op.large, &op.small);
  if (TryRingLinear(queue, {op.large, {&op.large.weight, 1}, nullptr, op.small})) return;
  if (!rounds && op.small.weight.format == WeightFormat::kBF16 && IsBatch(queue, op.large) &&
      IsBatch(queue, op.small))
    return RunBatchLinear(queue, op.large, &op.small, scratch);
  const auto is_wide_in_bf16 = [&](const LinearOp& one) {
    return IsWide(queue, one) && !RoundsSomeRows(queue, one);
  };
  if (is_wide_in_bf16(op.large) && is_wide_in_bf16(op.small))
    return RunWideInBf16(queue, {op.small, op.large}, scratch);
  Run(queue, op.small, scratch);
  Run(queue, op.large, scratch);
}

size_t ScratchBytes(const Queue& queue, const MixedLinearOp& op) {
  return LargestOverSimpleOps(op, [&](const auto& simple) { return ScratchBytes(queue, simple); });
}

void Run(const Queue& queue, const MixedLinearOp& op, Scratch scratch) {
  if (TryRingLinear(queue, op)) return;
  ForEachSimpleOp(op, [&](const auto& simple) { Run(queue, simple, scratch); });
}

}  // namespace sluice::cuda
