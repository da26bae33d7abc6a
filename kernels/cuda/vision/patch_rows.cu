// A vision tower's ops that take each row by itself, which are bound by memory. A block takes a
// row.

#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/runtime/warp.cuh"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 128;

__device__ float4 Splat(float x) { return {x, x, x, x}; }

__global__ void __launch_bounds__(kThreads) Patchify(PatchifyOp op) {
  BeginKernel();
  const PatchGrid::Place place = op.grid.PlaceOf(blockIdx.x);
  const size_t line_bytes = size_t{3} * op.grid.cols * op.side;
  const uint8_t* corner = op.rgb + (place.row * line_bytes + place.col * 3) * op.side;
  const int area = op.side * op.side;
  Bf16* to = TokenRow(op.output, blockIdx.x);
  for (int i = threadIdx.x; i < area; i += kThreads) {
    const uint8_t* pixel = corner + i / op.side * line_bytes + i % op.side * 3;
    for (int channel = 0; channel < 3; ++channel) {
      const Bf16 value = fmaf(pixel[channel], op.scales[channel], op.scales[3 + channel]);
      for (int frame = 0; frame < op.frames; ++frame)
        to[(channel * op.frames + frame) * area + i] = value;
    }
  }
}

__global__ void __launch_bounds__(kThreads) Positions(PatchPositionsOp op) {
  BeginKernel();
  const PatchGrid::Place place = op.grid.PlaceOf(blockIdx.x);
  const PatchPositionsOp::Between y = op.Locate(place.row, op.grid.rows);
  const PatchPositionsOp::Between x = op.Locate(place.col, op.grid.cols);
  float* to = TokenRow<float>(op.output, blockIdx.x);
  for (int i = 4 * threadIdx.x; i < op.output.cols; i += 4 * kThreads) {
    const auto across = [&](size_t row) {
      const float* line = op.table + row * op.side * op.output.cols + i;
      return As<float4>(line + x.low * op.output.cols) * (1 - x.share) +
             As<float4>(line + x.high * op.output.cols) * x.share;
    };
    As<float4>(to + i) = across(y.low) * (1 - y.share) + across(y.high) * y.share;
  }
}

// A thread keeps to its own elements through all passes, so the later ones hit L1.
__global__ void __launch_bounds__(kThreads) LayerNorm(LayerNormOp op) {
  BeginKernel();
  const int cols = op.input.cols;
  const float* from = TokenRow<float>(op.input, blockIdx.x);
  float sum = 0;
  for (int i = 4 * threadIdx.x; i < cols; i += 4 * kThreads)
    sum += Dot(As<float4>(from + i), Splat(1));
  const float4 shift = Splat(-BlockSum(sum) / cols);
  float squares = 0;
  for (int i = 4 * threadIdx.x; i < cols; i += 4 * kThreads) {
    const float4 x = As<float4>(from + i) + shift;
    squares += Dot(x, x);
  }
  const float inverse = rsqrtf(BlockSum(squares) / cols + op.epsilon);
  Bf16* to = TokenRow(op.output, blockIdx.x);
  for (int i = 4 * threadIdx.x; i < cols; i += 4 * kThreads) {
    const float4 x = (As<float4>(from + i) + shift) * inverse;
    As<uint2>(to + i) = Pack(x * As<float4>(op.scale + i) + As<float4>(op.bias + i));
  }
}

template <bool kExact>
__device__ float Gelu(float x) {
  return kExact ? x * normcdff(x) : Activate({Activation::Kind::kGeglu}, x, 1);
}

template <bool kExact>
__global__ void __launch_bounds__(kThreads) ApplyGelu(GeluOp op) {
  BeginKernel();
  Bf16* values = TokenRow(op.values, blockIdx.x);
  const auto of_four = [&](uint2 pairs, int col) {
    const float4 x = Unpack(pairs) + As<float4>(op.bias + col);
    return float4{Gelu<kExact>(x.x), Gelu<kExact>(x.y), Gelu<kExact>(x.z), Gelu<kExact>(x.w)};
  };
  for (int i = 8 * threadIdx.x; i < op.values.cols; i += 8 * kThreads) {
    const uint4 pairs = As<uint4>(values + i);
    As<uint4>(values + i) =
        Pack(of_four({pairs.x, pairs.y}, i), of_four({pairs.z, pairs.w}, i + 4));
  }
}

__global__ void __launch_bounds__(kThreads) Splice(SpliceOp op) {
  BeginKernel();
  const Bf16* from = TokenRow(op.from, op.from_row + blockIdx.x) + op.from_col;
  const size_t row = op.to_row + blockIdx.x;
  for (int i = 4 * threadIdx.x; i < op.cols; i += 4 * kThreads) {
    const uint2 pairs = As<uint2>(from + i);
    if (op.to.type == FloatType::kF32) {
      float4& to = As<float4>(TokenRow<float>(op.to, row) + op.to_col + i);
      to = op.adds ? to + Unpack(pairs) : Unpack(pairs);
    } else {
      As<uint2>(TokenRow(op.to, row) + op.to_col + i) = pairs;
    }
  }
}

}  // namespace

void Run(const Queue& queue, const PatchifyOp& op, Scratch) {
  Launch(queue, Patchify, {op.grid.size(), kThreads}, op);
}

void Run(const Queue& queue, const PatchPositionsOp& op, Scratch) {
  Launch(queue, Positions, {op.grid.size(), kThreads}, op);
}

void Run(const Queue& queue, const LayerNormOp& op, Scratch) {
  Launch(queue, LayerNorm, {op.input.rows, kThreads}, op);
}

void Run(const Queue& queue, const GeluOp& op, Scratch) {
  Launch(queue, op.exact ? ApplyGelu<true> : ApplyGelu<false>, {op.values.rows, kThreads}, op);
}

void Run(const Queue& queue, const SpliceOp& op, Scratch) {
  Launch(queue, Splice, {op.rows, kThreads}, op);
}

}  // namespace sluice::cuda
