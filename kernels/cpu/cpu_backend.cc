#include "kernels/cpu/cpu_backend.h"

#include <cstring>

#include "common/error.h"
#include "kernels/cpu/cpu_ops.h"
#include "kernels/cpu/runtime/bandwidth.h"
#include "kernels/cpu/runtime/gloo_collectives.h"
#include "kernels/cpu/runtime/machine.h"

namespace sluice {
namespace {

// Work is done when its call returns, so there is never anything to wait for.
class ReachedFence final : public Fence {
 public:
  void Place() override {}
  bool Reached() override { return true; }
  void Wait() override {}
};

// Pages get their memory when they are touched.
class LazyBuffer final : public ElasticBuffer {
 public:
  LazyBuffer(size_t bytes, size_t chunk_bytes)
      : chunk_bytes_(chunk_bytes), memory_(MapMemory(cpu::RoundUp(bytes, chunk_bytes))) {}

  std::byte* data() const override { return memory_.get(); }
  bool Resize(size_t bytes) override {
    const size_t size = cpu::RoundUp(bytes, chunk_bytes_);
    if (size < size_) ReleaseMemory(&memory_[size], size_ - size);
    size_ = size;
    return true;
  }

 private:
  size_t chunk_bytes_;
  Buffer memory_;
  size_t size_ = 0;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, InstructionSet set, InputPrecision precision,
             std::chrono::microseconds spin_time)
      : kernels_(KernelsFor(set)),
        pool_(threads, spin_time),
        cores_{kernels_, pool_, TileKernelsFor(set)},
        set_(set) {
    if (precision == InputPrecision::kFp32) kernels_.int16_products = nullptr;
  }

  std::string Describe() const override {
    return fmt::format("CPU ({}, {} thread{})", NameOf(set_), pool_.size(),
                       pool_.size() == 1 ? "" : "s");
  }
  bool is_host() const override { return true; }
  FloatType activation_type() const override { return FloatType::kF32; }
  FloatType WeightType(FloatType stored) const override { return stored; }

  MemoryInfo Memory() const override { return UsableMemory(); }
  double MeasureBandwidth() override { return MeasureReadBandwidth(cores_.kernels, pool_); }
  Buffer Allocate(size_t bytes) override { return MapMemory(bytes); }
  std::unique_ptr<ElasticBuffer> Reserve(size_t bytes, size_t chunk_bytes) override {
    return std::make_unique<LazyBuffer>(bytes, chunk_bytes);
  }
  size_t least_chunk_bytes() const override { return PageBytes(); }
  Buffer Pin(std::byte* memory, size_t /*bytes*/) override {
    return {memory, [](std::byte*) {}};
  }
  Buffer TryAllocateStaging(size_t bytes) override { return MapMemory(bytes); }

  void Copy(void* to, const void* from, size_t bytes) override { Upload(to, from, bytes); }
  void Upload(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  std::unique_ptr<Fence> CreateFence() override { return std::make_unique<ReachedFence>(); }

  size_t ScratchBytes(const Op& op) const override {
    return std::visit([&](const auto& one) { return cpu::ScratchBytes(cores_, one); }, op);
  }
  void Run(const Op& op, std::byte* scratch) override {
    std::visit([&](const auto& one) { cpu::Run(cores_, one, scratch); }, op);
  }
  std::unique_ptr<Collectives> Connect(Peers& peers) override {
    return cpu::ConnectWithGloo(peers);
  }

 private:
  SimdKernels kernels_;
  ThreadPool pool_;
  cpu::Cores cores_;
  InstructionSet set_;
};

}  // namespace

std::unique_ptr<Backend> CreateCpuBackend(int threads, InstructionSet set, InputPrecision precision,
                                          std::chrono::microseconds spin_time) {
  return std::make_unique<CpuBackend>(ThreadCount(threads), set, precision, spin_time);
}

}  // namespace sluice
