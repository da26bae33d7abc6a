// The kernels that bring a product's inputs into the form that it takes. All are bound by memory.

#include "kernels/cuda/linear/arrange.cuh"
#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/linear/tiled_product.h"
#include "kernels/cuda/runtime/launch.cuh"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 256;

// A block's. Blocks start with the rows that were written last, and so are still in L2.
__device__ size_t OwnRow(const RmsNorm& norm) {
  return norm.scale != nullptr ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
}

// With a block for each row, calls body(col, norm(x)[col .. col + 3]). The second pass hits L1.
template <class Body>
__device__ void ForEachNormed(const Activations& input, const RmsNorm& norm, float inverse,
                              Body body) {
  const float* x = TokenRow<float>(input, OwnRow(norm));
#pragma unroll 2
  for (int i = 4 * threadIdx.x; i < input.cols; i += 4 * kThreads) {
    body(i, As<float4>(x + i) * inverse * As<float4>(norm.scale + i));
  }
}

__global__ void Normalize(Activations input, RmsNorm norm, Bf16* output) {
  LetNextKernelStart();
  if (blockIdx.x == 0) PrefetchFloats(norm.scale, input.cols);
  AwaitEarlierKernels();
  output += OwnRow(norm) * input.cols;
  const float inverse = InverseRms(TokenRow<float>(input, OwnRow(norm)), input.cols, norm);
  ForEachNormed(input, norm, inverse,
                [&](int col, float4 y) { As<uint2>(output + col) = Pack(y); });
}

template <class Format>
__global__ void Arrange(Activations input, RmsNorm norm, Bf16* output) {
  LetNextKernelStart();
  if (blockIdx.x == 0 && norm.scale != nullptr) PrefetchFloats(norm.scale, input.cols);
  AwaitEarlierKernels();
  ArrangeRow<Format>(input, norm, OwnRow(norm), output);
}

// With a block for each row, calls body(col, norm(x)[col .. col + 3]), with or without a norm.
template <class Body>
__device__ void ForEachInput(const Activations& input, const RmsNorm& norm, float inverse_rms,
                             Body body) {
  if (norm.scale != nullptr) return ForEachNormed(input, norm, inverse_rms, body);
  const Bf16* x = TokenRow(input, OwnRow(norm));
  for (int base = 4 * threadIdx.x; base < input.cols; base += 16 * kThreads) {
    uint2 loaded[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (base + 4 * kThreads * i < input.cols) loaded[i] = As<uint2>(x + base + 4 * kThreads * i);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (base + 4 * kThreads * i < input.cols) body(base + 4 * kThreads * i, Unpack(loaded[i]));
    }
  }
}

__device__ float Largest(float4 y) {
  return fmaxf(fmaxf(fabsf(y.x), fabsf(y.y)), fmaxf(fabsf(y.z), fabsf(y.w)));
}

// A run is a warp's 128 columns, or the row. Without `scales`, the output is multiplied back, and
// BF16.
template <bool kWholeRows>
__global__ void Quantise(Activations input, RmsNorm norm, uint8_t* output, float* scales) {
  BeginKernel();
  const size_t start = OwnRow(norm) * input.cols;
  const float inverse = norm.scale != nullptr
                            ? InverseRms(TokenRow<float>(input, OwnRow(norm)), input.cols, norm)
                            : 1;
  float of_row = 0;
  if constexpr (kWholeRows) {
    __shared__ float of_warps[kThreads / kWarpSize];
    ForEachInput(input, norm, inverse, [&](int, float4 y) { of_row = fmaxf(of_row, Largest(y)); });
    of_row = WarpMax(of_row);
    if (Lane() == 0) of_warps[Warp()] = of_row;
    __syncthreads();
    of_row = WarpMax<kThreads / kWarpSize>(of_warps[Lane() % (kThreads / kWarpSize)]);
  }
  ForEachInput(input, norm, inverse, [&](int col, float4 y) {
    const float scale = fmaxf((kWholeRows ? of_row : WarpMax(Largest(y))) / 448, 1e-30F);
    y = y * __frcp_rn(scale);
    const uint32_t codes = PackE4M3(y.x, y.y) | PackE4M3(y.z, y.w) << 16;
    if (scales == nullptr) {
      const uint4 widened = WidenE4M3({codes, 0}, PairOfPowers(120));
      As<uint2>(output + 2 * (start + col)) = Pack(Unpack(uint2{widened.x, widened.y}) * scale);
      return;
    }
    As<uint32_t>(output + start + col) = codes;
    if (kWholeRows ? col == 0 : Lane() == 0)
      scales[col / kFp8BlockSize * input.rows + OwnRow(norm)] = scale;
  });
}

// A thread takes a lane's part of a chunk.
template <class Format>
__global__ void Widen(Weight weight, Bf16* output) {
  LetNextKernelStart();
  const size_t at = (static_cast<size_t>(blockIdx.x) * kThreads + threadIdx.x) * kLaneCols<Format>;
  const int row = at / weight.cols;
  if (row >= weight.rows) return;
  const PackedChunk chunk =
      PackedRow<Format>(weight, row).Load(weight, at % weight.cols / kLaneCols<Format>);
  const float scale = RowScale<Format>(weight, row);
  AwaitEarlierKernels();
#pragma unroll
  for (int piece = 0; piece < Format::kPieces; ++piece) {
    const uint4 unscaled = Format::Restore(Format::Decode(chunk, piece));
    As<uint4>(output + at + 8 * piece) = Pack(Unpack(uint2{unscaled.x, unscaled.y}) * scale,
                                              Unpack(uint2{unscaled.z, unscaled.w}) * scale);
  }
}

}  // namespace

void RunNormalize(const Queue& queue, const Activations& input, const RmsNorm& norm, void* output) {
  Launch(queue, Normalize, {input.rows, kThreads}, input, norm, static_cast<Bf16*>(output));
}

const void* PrepareTiledInput(const Queue& queue, const Activations& input, const RmsNorm& norm,
                              WeightFormat format, void* buffer) {
  if (TakesSlabs(queue, format)) {
    WithOrderOf(format, [&]<class Format>(Format) {
      const int threads = input.cols > 4096 && input.rows <= 512 ? 4 * kThreads : kThreads;
      Launch(queue, Arrange<Format>, {input.rows, threads}, input, norm,
             static_cast<Bf16*>(buffer));
    });
  } else if (norm.scale != nullptr) {
    RunNormalize(queue, input, norm, buffer);
  } else {
    return input.data;
  }
  return buffer;
}

void RunQuantise(const Queue& queue, const LinearOp& op, void* output, float* scales) {
  Launch(queue, op.rounded_run() == op.input.cols ? Quantise<true> : Quantise<false>,
         {op.input.rows, kThreads}, op.input, op.norm, static_cast<uint8_t*>(output), scales);
}

void RunWiden(const Queue& queue, const Weight& weight, void* output) {
  if (IsGgufFormat(weight.format)) return RunWidenGguf(queue, weight, output);
  WithFormat(weight.format, [&]<class Format>(Format) {
    const size_t threads = static_cast<size_t>(weight.rows) * weight.cols / kLaneCols<Format>;
    Launch(queue, Widen<Format>, {(threads + kThreads - 1) / kThreads, kThreads}, weight,
           static_cast<Bf16*>(output));
  });
}

}  // namespace sluice::cuda
