// The instructions that kernels are made of: BF16 pairs, reductions, loads and tensor cores.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <cstdint>

#include "kernels/ops/tensor.h"

namespace sluice::cuda {

using Bf16 = __nv_bfloat16;

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ inline int Lane() { return threadIdx.x % kWarpSize; }
__device__ inline int Warp() { return threadIdx.x / kWarpSize; }

// The same, in a way that tells the compiler that all lanes agree: it then branches without
// guarding against their parting, and keeps what follows from it in the warp's own registers.
__device__ inline int UniformWarp() { return __shfl_sync(kAllLanes, Warp(), 0); }

// Keeps the compiler from putting off the work that makes `x` until it is needed.
__device__ inline void ComputeNow(int& x) { asm volatile("" : "+r"(x)); }
__device__ inline void ComputeNow(float& x) { asm volatile("" : "+f"(x)); }

// Of a normal number, to one unit in the last place.
__device__ inline float Reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Divides numbers below 2^20 in three instructions, where `/` takes twenty.
class Divisor {
 public:
  __device__ explicit Divisor(int divisor) : inverse_(Reciprocal(divisor)) {}
  __device__ friend int operator/(int n, Divisor by) { return (n + 0.5F) * by.inverse_; }

 private:
  float inverse_;
};

// The memory at `pointer`, as one T.
template <class T>
__device__ T& As(void* pointer) {
  return *static_cast<T*>(pointer);
}
template <class T>
__device__ const T& As(const void* pointer) {
  return *static_cast<const T*>(pointer);
}

template <class T = Bf16>
__device__ T* TokenRow(const Activations& matrix, size_t row) {
  return static_cast<T*>(matrix.data) + row * matrix.cols;
}

__device__ inline uint32_t Pack(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return As<uint32_t>(&pair);
}

__device__ inline uint2 Pack(float4 v) { return {Pack(v.x, v.y), Pack(v.z, v.w)}; }

// Also turns two adjacent results of Mma into the next one's `a`.
__device__ inline uint4 Pack(float4 left, float4 right) {
  return {Pack(left.x, left.y), Pack(left.z, left.w), Pack(right.x, right.y),
          Pack(right.z, right.w)};
}

// In the low 16 bits.
__device__ inline uint32_t PackE4M3(float low, float high) {
  return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, __NV_E4M3);
}

// The pair made of two pairs' first elements, and of their second ones.
__device__ inline uint32_t Lows(uint32_t a, uint32_t b) { return __byte_perm(a, b, 0x5410); }
__device__ inline uint32_t Highs(uint32_t a, uint32_t b) { return __byte_perm(a, b, 0x7632); }

__device__ inline float2 Unpack(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
}

__device__ inline float4 Unpack(uint2 pairs) {
  const float2 low = Unpack(pairs.x);
  const float2 high = Unpack(pairs.y);
  return {low.x, low.y, high.x, high.y};
}

__device__ inline float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}
__device__ inline float4 operator*(float4 a, float4 b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}
__device__ inline float4 operator*(float4 a, float b) { return a * float4{b, b, b, b}; }
__device__ inline float Dot(float4 a, float4 b) {
  return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

__device__ inline float Sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
__device__ inline float Silu(float x) { return x * Sigmoid(x); }

// Without a branch, so that several overlap: max(x, 0) + 2 atanh(u), with u = e^-|x| / (2 +
// e^-|x|).
__device__ inline float Softplus(float x) {
  const float small = __expf(-fabsf(x));
  const float u = __fdividef(small, 2 + small);
  float series = 1.0F / 13;
#pragma unroll
  for (int odd = 11; odd > 0; odd -= 2) series = fmaf(series, u * u, 1.0F / odd);
  return fmaf(2 * u, series, fmaxf(x, 0));
}
__device__ inline float SquaredRelu(float x) { return x < 0 ? 0 : x * x; }

// limit * tanh(x / limit)
__device__ inline float SoftLimit(float x, float limit) {
  return limit * (2 * Sigmoid(__fdividef(2 * x, limit)) - 1);
}

__device__ inline float Activate(Activation activation, float gate, float up) {
  if (activation.kind == Activation::Kind::kSwiglu) return Silu(gate) * up;
  if (activation.kind == Activation::Kind::kGeglu)
    return gate *
           Sigmoid(gate * fmaf(Activation::kGeluCubic, gate * gate, Activation::kGeluLinear)) * up;
  if (activation.kind == Activation::Kind::kGlu) return gate * Sigmoid(up);
  const float limit = activation.limit;
  if (activation.kind == Activation::Kind::kSitu)
    return SoftLimit(gate, limit) * Sigmoid(gate) * SoftLimit(up, activation.up_limit);
  // Unlike fminf, these comparisons let a NaN through.
  gate = gate > limit ? limit : gate;
  up = fabsf(up) > limit ? copysignf(limit, up) : up;
  const bool is_plain = activation.kind == Activation::Kind::kClampedSwiglu;
  return gate * Sigmoid(is_plain ? gate : 1.702F * gate) * (is_plain ? up : up + 1);
}

// Integers in the order of the floats, which one instruction reduces over a warp. 0 is left free.
__device__ inline uint32_t OrderedBits(float x) {
  const uint32_t bits = __float_as_uint(x + 0.0F);
  return max(bits & 0x80000000 ? ~bits : bits | 0x80000000, 1U);
}
__device__ inline float FromOrderedBits(uint32_t key) {
  return __uint_as_float(key & 0x80000000 ? key & 0x7FFFFFFF : ~key);
}

__device__ inline float Exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// Over each run of kWidth lanes. Every lane gets the result.
template <int kWidth = kWarpSize>
__device__ float WarpSum(float x) {
#pragma unroll
  for (int step = kWidth / 2; step > 0; step /= 2) x += __shfl_xor_sync(kAllLanes, x, step);
  return x;
}

template <int kWidth = kWarpSize>
__device__ float WarpMax(float x) {
#pragma unroll
  for (int step = kWidth / 2; step > 0; step /= 2)
    x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, step));
  return x;
}

// Every thread gets the result.
__device__ inline float BlockSum(float x) {
  __shared__ float sums[kWarpSize];
  x = WarpSum(x);
  __syncthreads();
  if (Lane() == 0) sums[Warp()] = x;
  __syncthreads();
  return WarpSum(Lane() < blockDim.x / kWarpSize ? sums[Lane()] : 0);
}

// For weights: they are read once, so they skip L1, and L2 fetches their neighbours too.
__device__ inline uint4 LoadStreaming(const void* address) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(address));
  return v;
}

// For a constant that is needed much later: the compiler may not move the load down to its use.
__device__ inline float LoadEarly(const float* address) {
  float x;
  asm volatile("ld.global.nc.f32 %0, [%1];" : "=f"(x) : "l"(address));
  return x;
}

// Into L2, from one thread. Both are multiples of 16. Before Hopper it does nothing.
__device__ inline void PrefetchRange([[maybe_unused]] const void* start,
                                     [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

__device__ inline void PrefetchLine(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// With one block. A small table that is read once a step has always left L2 by the next.
__device__ inline void PrefetchFloats(const float* table, int size) {
  for (int i = 32 * threadIdx.x; i < size; i += 32 * blockDim.x) PrefetchLine(table + i);
}

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts copying 16 bytes to shared memory, or zeros if they are not `valid`.
__device__ inline void CopyAsync(uint32_t to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 16 : 0));
}

// The same, but it writes nothing unless it is `wanted`, and has no branch.
__device__ inline void CopyAsyncIf(bool wanted, uint32_t to, const void* from) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\n@p cp.async.cg.shared.global [%0], [%1], 16;\n}" ::
          "r"(to),
      "l"(from), "r"(wanted ? 1 : 0));
}

// CopyAsync for weights: L2 fetches their neighbours too.
__device__ inline void CopyStreaming(uint32_t to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 16 : 0));
}

__device__ inline void CopyStreamingIf(bool wanted, uint32_t to, const void* from) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\n"
      "@p cp.async.cg.shared.global.L2::256B [%0], [%1], 16;\n}" ::"r"(to),
      "l"(from), "r"(wanted ? 1 : 0));
}

// The same for four bytes, which go through L1.
__device__ inline void CopyWordAsync(uint32_t to, const void* from, bool valid) {
  asm volatile("cp.async.ca.shared.global.L2::256B [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 4 : 0));
}

__device__ inline void CommitCopies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
__device__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four 8x8 matrices. Lane i gives the address of row i % 8 of matrix i / 8.
__device__ inline uint4 LoadMatrices(uint32_t address) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(address));
  return v;
}

__device__ inline uint4 LoadMatricesTransposed(uint32_t address) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(address));
  return v;
}

// Of an 8x8 matrix of which lane i holds row i / 4, columns i % 4 * 2 and the next.
__device__ inline uint32_t Transpose(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// c[16x8] += a[16x16] * b[16x8]. With g = lane / 4 and t = lane % 4, a lane holds these pairs:
//   a.x: row g, columns 2t      a.y: row g + 8, columns 2t
//   a.z: row g, columns 2t + 8  a.w: row g + 8, columns 2t + 8
//   b0: column g, rows 2t       b1: column g, rows 2t + 8
//   c.x, c.y: row g, columns 2t; c.z, c.w: row g + 8
// A sum does not care for the order of its terms, so a lane may fill its four slots along the
// inner dimension with any elements, if it does so alike for a and b. Kernels use that to load 16
// consecutive bytes straight from global memory.
__device__ inline void Mma(float4& c, uint4 a, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

}  // namespace sluice::cuda
