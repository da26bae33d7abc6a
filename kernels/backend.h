#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "common/error.h"
#include "kernels/collectives.h"
#include "kernels/ops/ops.h"

namespace sluice {

// Memory from a back end, which must outlive it.
// NOLINTNEXTLINE(modernize-avoid-c-arrays)
using Buffer = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;

// Addresses on the device, of which the first so many have memory, in whole chunks.
class ElasticBuffer {
 public:
  virtual ~ElasticBuffer() = default;
  virtual std::byte* data() const = 0;
  // What stays keeps its contents. No queued work may use what goes. False, with the size as it
  // was, if the driver has no memory to give.
  [[nodiscard]] virtual bool Resize(size_t bytes) = 0;
};

struct MemoryInfo {
  size_t total = 0;
  size_t available = 0;
};

// A point in a back end's queue.
class Fence {
 public:
  virtual ~Fence() = default;
  // Moves the fence to the end of what is queued now.
  virtual void Place() = 0;
  virtual bool Reached() = 0;
  virtual void Wait() = 0;
};

// Copies that may run beside a back end's queue, in order.
class CopyQueue {
 public:
  struct Piece {
    void* to;
    const void* from;
    size_t bytes;
  };

  virtual ~CopyQueue() = default;
  // They start after all that the back end has queued so far. The fence is placed behind them.
  virtual std::unique_ptr<Fence> Copy(std::span<const Piece> pieces) = 0;
  // What the back end queues from now on waits for one of those fences. The caller does not.
  virtual void HoldBack(Fence& fence) = 0;
};

// A device and its ops. Work runs in the order in which it is queued; the CPU runs it at once.
// One thread queues work. Faults of the device are thrown as Error.
class Backend {
 public:
  virtual ~Backend() = default;

  // Such as "NVIDIA H100 80GB HBM3" or "CPU (AVX2, 8 threads)".
  virtual std::string Describe() const = 0;
  // Whether its memory is ordinary host memory, and its work is done when a call returns.
  virtual bool is_host() const = 0;
  virtual FloatType activation_type() const = 0;
  // The type in which it wants a weight that the checkpoint holds as `stored`.
  virtual FloatType WeightType(FloatType stored) const = 0;
  // Whether it would round this op's fp8_rows. That depends on the weight alone.
  virtual bool QuantisesInput(const LinearOp&) const { return false; }
  // The room that it wants in the log of a DeltaNetOp's state.
  virtual int delta_log_entries() const { return 0; }
  // Whether a watchdog resets it when a kernel runs for two seconds, as with a display attached.
  virtual bool has_watchdog() const { return false; }

  virtual MemoryInfo Memory() const = 0;
  // How fast plain loads read its memory, in bytes a second. Takes about a second.
  virtual double MeasureBandwidth() = 0;
  // Device memory with undefined contents, aligned to 256 bytes.
  virtual Buffer Allocate(size_t bytes) = 0;
  // It starts without memory. Chunks are multiples of least_chunk_bytes().
  virtual std::unique_ptr<ElasticBuffer> Reserve(size_t bytes, size_t chunk_bytes) = 0;
  virtual size_t least_chunk_bytes() const = 0;
  // Lets ops read whole pages of host memory, at the address returned. Null if the system refuses.
  // Any thread may call it.
  virtual Buffer Pin(std::byte* memory, size_t bytes) = 0;
  // Host memory that ops can use, and that Copy reaches without making the caller wait. Null if
  // the system refuses to pin so much, as WSL2 does past its quota.
  virtual Buffer TryAllocateStaging(size_t bytes) = 0;
  Buffer AllocateStaging(size_t bytes) {
    if (Buffer staging = TryAllocateStaging(bytes)) return staging;
    throw Error("the system refuses to pin {} of host memory: stop what else pins some",
                FormatBytes(bytes));
  }

  // Queues a copy between any two of device and host memory. Staging memory must stay as it is
  // until the copy has run; other host memory is done with when the call returns.
  virtual void Copy(void* to, const void* from, size_t bytes) = 0;
  // Copies from the host to the device at once, outside the queue. Any thread may call it.
  virtual void Upload(void* to, const void* from, size_t bytes) = 0;
  virtual std::unique_ptr<Fence> CreateFence() = 0;
  // For staging memory and the device's. Unless overridden, it is this queue itself.
  virtual std::unique_ptr<CopyQueue> CreateCopyQueue();

  // The scratch that Run needs. It depends on the op's sizes and not on what its pointers hold, and
  // never falls when a count of the batch or of the rows grows.
  virtual size_t ScratchBytes(const Op& op) const = 0;
  // Queues an op. It never allocates and never waits for the device.
  virtual void Run(const Op& op, std::byte* scratch) = 0;
  void RunAll(std::span<const OpCall> calls) {
    for (const OpCall& call : calls) Run(call.op, call.scratch);
  }
  // Returns what queues the whole program, any number of times, and must not outlive the back end.
  // Only what its pointers hold may change between runs.
  virtual std::function<void()> Compile(const Program& program) {
    return [this, program] { RunAll(program); };
  }

  // Whether NVLink joins it to that other GPU of its host.
  virtual bool HasNvlinkTo(int /*gpu*/) const { return false; }
  // Waits for the other ranks' calls. Null for a back end that has no collectives.
  virtual std::unique_ptr<Collectives> Connect(Peers& /*peers*/) { return nullptr; }

  // Waits for all that is queued.
  void Drain() {
    const std::unique_ptr<Fence> fence = CreateFence();
    fence->Place();
    fence->Wait();
  }
};

inline std::unique_ptr<CopyQueue> Backend::CreateCopyQueue() {
  class SameQueue final : public CopyQueue {
   public:
    explicit SameQueue(Backend& backend) : backend_(backend) {}

    std::unique_ptr<Fence> Copy(std::span<const Piece> pieces) override {
      for (const Piece& piece : pieces) backend_.Copy(piece.to, piece.from, piece.bytes);
      std::unique_ptr<Fence> fence = backend_.CreateFence();
      fence->Place();
      return fence;
    }
    void HoldBack(Fence& /*fence*/) override {}

   private:
    Backend& backend_;
  };
  return std::make_unique<SameQueue>(*this);
}

}  // namespace sluice
