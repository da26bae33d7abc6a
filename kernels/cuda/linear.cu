// LinearOp: one fused kernel for a few tokens, and cuBLASLt between two small kernels for more.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/linear.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/warp.cuh"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 256;

// A block takes a row. Its second pass over the row hits L1.
__global__ void Normalize(Activations input, RmsNorm norm, Bf16* output) {
  BeginKernel();
  const size_t width = input.cols / 4;
  const float4* x = static_cast<const float4*>(input.data) + blockIdx.x * width;
  float squares = 0;
#pragma unroll 4
  for (size_t i = threadIdx.x; i < width; i += kThreads) squares += Dot(x[i], x[i]);
  const float inverse = rsqrtf(BlockSum(squares) / input.cols + norm.epsilon);
  uint2* y = reinterpret_cast<uint2*>(output) + blockIdx.x * width;
#pragma unroll 4
  for (size_t i = threadIdx.x; i < width; i += kThreads) {
    y[i] = Pack(x[i] * inverse * As<float4>(norm.scale + 4 * i));
  }
}

template <class T>
__global__ void AddBias(T* y, int cols, const float* bias) {
  BeginKernel();
  y += static_cast<size_t>(blockIdx.x) * cols;
  for (int i = threadIdx.x; i < cols; i += kThreads) y[i] = static_cast<float>(y[i]) + bias[i];
}

// A block takes a row, and a thread kWidth elements at a time.
template <int kWidth>
__global__ void Gate(const Bf16* both, int cols, Bf16* output) {
  struct alignas(2 * kWidth) Vector {
    Bf16 at[kWidth];
  };
  BeginKernel();
  both += static_cast<size_t>(blockIdx.x) * 2 * cols;
  output += static_cast<size_t>(blockIdx.x) * cols;
  const int i = (blockIdx.y * kThreads + threadIdx.x) * kWidth;
  if (i >= cols) return;
  Vector gate = As<Vector>(both + i);
  const Vector up = As<Vector>(both + cols + i);
#pragma unroll
  for (int j = 0; j < kWidth; ++j) gate.at[j] = Silu(gate.at[j]) * static_cast<float>(up.at[j]);
  As<Vector>(output + i) = gate;
}

struct Buffers {
  Buffers(const LinearOp& op, Scratch& scratch) {
    const size_t rows = op.input.rows;
    normed = scratch.Take<Bf16>(op.norm.scale != nullptr ? rows * op.input.cols : 0);
    if (op.input.rows <= kMaxSkinnyTokens) return;
    ungated = scratch.Take<Bf16>(op.result == LinearOp::Result::kGated ? rows * op.weight.rows : 0);
    workspace = scratch.Take<std::byte>(kBlasWorkspaceBytes);
  }

  Bf16* normed = nullptr;
  Bf16* ungated = nullptr;
  std::byte* workspace = nullptr;
};

void RunWide(const Queue& queue, const LinearOp& op, const Buffers& buffers) {
  const int rows = op.input.rows;
  const bool gated = op.result == LinearOp::Result::kGated;
  const Activations y =
      gated ? Activations{buffers.ungated, FloatType::kBF16, rows, op.weight.rows} : op.output;
  RunBlasProduct(queue, op.input, op.weight, y, op.result == LinearOp::Result::kAdd,
                 buffers.workspace);
  if (op.bias != nullptr && y.type == FloatType::kF32) {
    Launch(queue, AddBias<float>, {rows, kThreads}, static_cast<float*>(y.data), y.cols, op.bias);
  } else if (op.bias != nullptr) {
    Launch(queue, AddBias<Bf16>, {rows, kThreads}, static_cast<Bf16*>(y.data), y.cols, op.bias);
  }
  if (gated) {
    const int cols = op.output.cols;
    const int width = cols % 8 == 0 ? 8 : 1;
    Launch(queue, width == 8 ? Gate<8> : Gate<1>,
           {dim3(rows, CeilDiv(cols, kThreads * width)), kThreads}, buffers.ungated, cols,
           static_cast<Bf16*>(op.output.data));
  }
}

}  // namespace

size_t ScratchBytes(const Queue&, const LinearOp& op) {
  Scratch scratch;
  [[maybe_unused]] const Buffers buffers(op, scratch);
  return scratch.used();
}

void Run(const Queue& queue, const LinearOp& whole, Scratch scratch) {
  const Buffers buffers(whole, scratch);
  LinearOp op = whole;
  if (op.norm.scale != nullptr && !SkinnyLinearFusesNorm(op)) {
    Launch(queue, Normalize, {op.input.rows, kThreads}, op.input, op.norm, buffers.normed);
    op.input = {buffers.normed, FloatType::kBF16, op.input.rows, op.input.cols};
    op.norm = {};
  }
  if (op.input.rows <= kMaxSkinnyTokens) {
    RunSkinnyLinear(queue, op);
  } else {
    RunWide(queue, op, buffers);
  }
}

}  // namespace sluice::cuda
