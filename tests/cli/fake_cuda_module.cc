// A CUDA module whose GPU is the CPU back end. $FAKE_GPU says what is wrong with it:
//
//   unusable: it is there, but cannot be opened
//   skips:    ops do nothing
//   crashes:  the first op fails, and so does every call after it
//   display:  it has a watchdog, which ends a wait for the CPU that is not cut into slices
//   eager:    it fails to record a graph
//   nvlink:   nothing, and NVLink joins it to the others
//
// $FAKE_GPU_BYTES is its memory, unless it is GPU 1 and has $FAKE_GPU_1_BYTES. $FAKE_GPU_PIN_BYTES
// is a quota of pinned memory as WSL2 has, and $FAKE_GPU_POOL_BYTES what another program has left
// for elastic buffers.

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "common/build_id.h"
#include "common/error.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda_module.h"

namespace sluice {
namespace {

bool Fault(std::string_view name) {
  const char* fault = std::getenv("FAKE_GPU");
  return fault != nullptr && fault == name;
}

size_t Setting(const char* name, size_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

class Quota {
 public:
  explicit Quota(const char* name) : left_(Setting(name, SIZE_MAX)) {}

  bool Take(size_t bytes) {
    for (size_t left = left_; left >= bytes;) {
      if (left_.compare_exchange_weak(left, left - bytes)) return true;
    }
    return false;
  }
  void Return(size_t bytes) { left_ += bytes; }
  // Null if too little is left.
  Buffer Charge(Buffer memory, size_t bytes) {
    if (!Take(bytes)) return nullptr;
    auto free = [this, bytes, inner = memory.get_deleter()](std::byte* data) {
      inner(data);
      Return(bytes);
    };
    return {memory.release(), free};
  }

 private:
  std::atomic<size_t> left_;
};

class RationedBuffer final : public ElasticBuffer {
 public:
  RationedBuffer(std::unique_ptr<ElasticBuffer> inner, Quota& quota)
      : inner_(std::move(inner)), quota_(quota) {}

  std::byte* data() const override { return inner_->data(); }
  bool Resize(size_t bytes) override {
    if (bytes > size_ && !quota_.Take(bytes - size_)) return false;
    if (bytes < size_) quota_.Return(size_ - bytes);
    size_ = bytes;
    return inner_->Resize(bytes);
  }

 private:
  std::unique_ptr<ElasticBuffer> inner_;
  Quota& quota_;
  size_t size_ = 0;
};

class FakeGpu final : public Backend {
 public:
  explicit FakeGpu(int index) : index_(index) {}

  std::string Describe() const override { return "Paper GPU"; }
  bool is_host() const override { return false; }
  FloatType activation_type() const override { return cpu_->activation_type(); }
  FloatType WeightType(FloatType stored) const override { return cpu_->WeightType(stored); }

  bool has_watchdog() const override { return Fault("display"); }

  MemoryInfo Memory() const override {
    const size_t usual = Setting("FAKE_GPU_BYTES", 1'000'000'000);
    const size_t total = index_ == 1 ? Setting("FAKE_GPU_1_BYTES", usual) : usual;
    return {.total = total, .available = total / 10 * 9};
  }
  double MeasureBandwidth() override { return 123e9; }
  Buffer Allocate(size_t bytes) override { return Device().Allocate(bytes); }
  std::unique_ptr<ElasticBuffer> Reserve(size_t bytes, size_t chunk_bytes) override {
    return std::make_unique<RationedBuffer>(Device().Reserve(bytes, chunk_bytes), pools_);
  }
  size_t least_chunk_bytes() const override { return cpu_->least_chunk_bytes(); }
  Buffer Pin(std::byte* memory, size_t bytes) override {
    return pinned_.Charge(Device().Pin(memory, bytes), bytes);
  }
  Buffer TryAllocateStaging(size_t bytes) override {
    return pinned_.Charge(Device().TryAllocateStaging(bytes), bytes);
  }
  void Copy(void* to, const void* from, size_t bytes) override { Device().Copy(to, from, bytes); }
  void Upload(void* to, const void* from, size_t bytes) override { Copy(to, from, bytes); }
  std::unique_ptr<Fence> CreateFence() override { return Device().CreateFence(); }

  size_t ScratchBytes(const Op& op) const override { return cpu_->ScratchBytes(op); }
  void Run(const Op& op, std::byte* scratch) override {
    const auto* join = std::get_if<JoinOp>(&op);
    crashed_ = Fault("crashes") || (has_watchdog() && join != nullptr && join->slices == 0);
    if (!Fault("skips")) Device().Run(op, scratch);
  }
  std::function<void()> Compile(const Program& program) override {
    if (Fault("eager")) throw Error("recording a graph failed");
    for (const OpCall& call : program) {
      if (std::holds_alternative<SendOp>(call.op) || std::holds_alternative<ReceiveOp>(call.op))
        throw Error("NCCL would need the other stage to record too");
    }
    return Backend::Compile(program);
  }
  bool HasNvlinkTo(int /*gpu*/) const override { return Fault("nvlink"); }
  std::unique_ptr<Collectives> Connect(Peers& peers) override { return cpu_->Connect(peers); }

 private:
  Backend& Device() {
    if (crashed_) throw Error("an illegal memory access was encountered");
    return *cpu_;
  }

  int index_;
  std::unique_ptr<Backend> cpu_ = CreateCpuBackend(1);
  Quota pinned_{"FAKE_GPU_PIN_BYTES"};
  Quota pools_{"FAKE_GPU_POOL_BYTES"};
  bool crashed_ = false;
};

}  // namespace
}  // namespace sluice

const char* SluiceModuleBuildId() { return sluice::BuildId(); }

sluice::Backend* SluiceCreateBackend(int gpu, std::string* error, bool* present) {
  *present = true;
  if (!sluice::Fault("unusable")) return new sluice::FakeGpu(gpu);
  *error = "this build has no code for the Paper GPU";
  return nullptr;
}
