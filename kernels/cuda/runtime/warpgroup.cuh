// Hopper's warpgroup products, for code under __CUDA_ARCH_FEAT_SM90_ALL, and their barriers.
#pragma once

#include "kernels/cuda/runtime/warp.cuh"

namespace sluice::cuda {

constexpr int kWarpgroupSize = 4 * kWarpSize;

// A barrier in shared memory. Its phases alternate in parity, from 0. Awaiting parity 1 of a new
// one returns at once.
struct PhaseBarrier {
  __device__ void Init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  __device__ void Arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // Arrives once all that this thread has given to CopyAsync is there.
  __device__ void ArriveAfterCopies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }
  // Arrives, and makes the phase also wait for this many bytes from Copy.
  __device__ void Expect(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // Starts copying a multiple of 16 bytes to shared memory.
  __device__ void Copy(uint32_t to, const void* from, uint32_t bytes) const {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(address)
        : "memory");
  }
  __device__ void Await(int parity) const {
#if __CUDA_ARCH__ >= 900
#define SLUICE_WAIT "try_wait"
#else
#define SLUICE_WAIT "test_wait"
#endif
    asm volatile(
        "{\n.reg .pred done;\n"
        "again: mbarrier." SLUICE_WAIT
        ".parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;\n}" ::"r"(address),
        "r"(parity)
        : "memory");
#undef SLUICE_WAIT
  }

  uint32_t address;
};

// By an address that moves in a loop, which the compiler follows badly as a pointer. Fewer than
// four bytes are widened.
template <class T>
__device__ auto LoadShared(uint32_t address) {
  if constexpr (sizeof(T) == sizeof(uint4)) {
    uint4 v;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(address));
    return v;
  } else {
    uint32_t v;
    asm volatile("ld.shared.u%2 %0, [%1];" : "=r"(v) : "r"(address), "n"(8 * sizeof(T)));
    return v;
  }
}

// An operand in shared memory has rows of 64 BF16 numbers, and starts at a multiple of 1024 bytes.
// This is where the 16 bytes `piece` of a row are.
__device__ inline uint32_t SwizzledOffset(int row, int piece) {
  return row * 128 + (piece ^ (row & 7)) * 16;
}

// Describes such an operand.
__device__ inline uint64_t DescribeOperand(uint32_t address) {
  return (address & 0x3FFFF) >> 4 | uint64_t{1} << 16 | uint64_t{1024 >> 4} << 32 |
         uint64_t{1} << 62;
}

// The same operand, `bytes` further on.
__device__ inline uint64_t Further(uint64_t operand, uint32_t bytes) {
  return operand >> 32 << 32 | (static_cast<uint32_t>(operand) + (bytes >> 4));
}

// Each thread that has written an operand calls this before the barrier that hands it over.
__device__ inline void PublishOperands() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Comes between writing registers and the products that take them.
__device__ inline void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kPending>
__device__ void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving the uses of these registers across this point. A loop over
// references would put them in local memory.
template <int kCount>
__device__ void Hold(float4 (&c)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    asm volatile("" : "+f"(c[i].x), "+f"(c[i].y), "+f"(c[i].z), "+f"(c[i].w)::"memory");
}
template <int kCount>
__device__ void Hold(uint4 (&a)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    asm volatile("" : "+r"(a[i].x), "+r"(a[i].y), "+r"(a[i].z), "+r"(a[i].w)::"memory");
}

#define SLUICE_SUMS_1(i) "+f"(c[i].x), "+f"(c[i].y), "+f"(c[i].z), "+f"(c[i].w)
#define SLUICE_SUMS_2(i) SLUICE_SUMS_1(i), SLUICE_SUMS_1(i + 1)
#define SLUICE_SUMS_4(i) SLUICE_SUMS_2(i), SLUICE_SUMS_2(i + 2)
#define SLUICE_SUMS_8(i) SLUICE_SUMS_4(i), SLUICE_SUMS_4(i + 4)
// The sums of so many tiles, after the five other operands.
#define SLUICE_TILES_1 "%5, %6, %7, %8"
#define SLUICE_TILES_2 SLUICE_TILES_1 ", %9, %10, %11, %12"
#define SLUICE_TILES_4 SLUICE_TILES_2 ", %13, %14, %15, %16, %17, %18, %19, %20"
#define SLUICE_TILES_6 SLUICE_TILES_4 ", %21, %22, %23, %24, %25, %26, %27, %28"
#define SLUICE_TILES_8 SLUICE_TILES_6 ", %29, %30, %31, %32, %33, %34, %35, %36"
#define SLUICE_TILES_10 SLUICE_TILES_8 ", %37, %38, %39, %40, %41, %42, %43, %44"
#define SLUICE_TILES_12 SLUICE_TILES_10 ", %45, %46, %47, %48, %49, %50, %51, %52"
#define SLUICE_TILES_14 SLUICE_TILES_12 ", %53, %54, %55, %56, %57, %58, %59, %60"
#define SLUICE_TILES_16 SLUICE_TILES_14 ", %61, %62, %63, %64, %65, %66, %67, %68"
#define SLUICE_PRODUCT(tiles, columns, ...)                                                      \
  if constexpr (kTiles == (tiles))                                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns                                      \
               "k16.f32.bf16.bf16 {" SLUICE_TILES_##tiles "}, {%0, %1, %2, %3}, %4, 1, 1, 1, 0;" \
               : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w), "+l"(b), __VA_ARGS__)

// Starts c[64 x 8 * kTiles] += a[64 x 16] * b^T. Each warp has 16 rows of a and c, laid out as in
// Mma. Uses the first kTiles of c.
template <int kTiles, int kCount>
__device__ void WarpgroupMma(float4 (&c)[kCount], uint4 a, uint64_t b) {
  static_assert(kTiles == 1 || (kTiles % 2 == 0 && kTiles <= 16));
  SLUICE_PRODUCT(1, 8, SLUICE_SUMS_1(0));
  SLUICE_PRODUCT(2, 16, SLUICE_SUMS_2(0));
  SLUICE_PRODUCT(4, 32, SLUICE_SUMS_4(0));
  SLUICE_PRODUCT(6, 48, SLUICE_SUMS_4(0), SLUICE_SUMS_2(4));
  SLUICE_PRODUCT(8, 64, SLUICE_SUMS_8(0));
  SLUICE_PRODUCT(10, 80, SLUICE_SUMS_8(0), SLUICE_SUMS_2(8));
  SLUICE_PRODUCT(12, 96, SLUICE_SUMS_8(0), SLUICE_SUMS_4(8));
  SLUICE_PRODUCT(14, 112, SLUICE_SUMS_8(0), SLUICE_SUMS_4(8), SLUICE_SUMS_2(12));
  SLUICE_PRODUCT(16, 128, SLUICE_SUMS_8(0), SLUICE_SUMS_8(8));
}

}  // namespace sluice::cuda
