#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <span>

struct cublasLtContext;

namespace sluice::cuda {

// Throws an Error that names `what` unless the status is success.
void Check(cudaError_t status, const char* what);

// What launching a kernel takes.
struct Queue {
  static constexpr int kNumCounters = 1 << 20;

  cudaStream_t stream = nullptr;
  cudaStream_t side_stream = nullptr;  // For prefetching experts.
  cudaEvent_t side_event = nullptr;
  cublasLtContext* blas = nullptr;
  int num_multiprocessors = 0;
  size_t max_shared_bytes = 0;    // Of a block.
  bool dependent_launch = false;  // Whether a kernel may start before the one ahead of it ends.
  bool block_fp8 = false;         // Whether cuBLASLt multiplies block-scaled FP8.
  bool warpgroup_mma = false;     // Whether the GPU and this build have Hopper's wgmma.
  // For blocks to count their arrivals. They are 0 before a kernel, which leaves them so.
  int* counters = nullptr;
  const uint32_t* code_books = nullptr;  // See ListCodeBooks.
  std::span<const std::byte> upcoming;   // For the op at hand to prefetch: see lookahead.h.
};

// Hands out the pieces of an op's scratch, or without one, measures them.
class Scratch {
 public:
  explicit Scratch(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* Take(size_t count) {
    T* piece = memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + used_);
    used_ += (count * sizeof(T) + 255) / 256 * 256;
    return piece;
  }
  size_t used() const { return used_; }

 private:
  std::byte* memory_;
  size_t used_ = 0;
};

// The bytes that the constructor Buffers(op, scratch) takes.
template <class Buffers, class Op>
size_t MeasureScratch(const Op& op) {
  Scratch scratch;
  [[maybe_unused]] const Buffers buffers(op, scratch);
  return scratch.used();
}

}  // namespace sluice::cuda
