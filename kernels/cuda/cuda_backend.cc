#include "kernels/cuda/cuda_backend.h"

#include <cublasLt.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <string_view>

#include "common/error.h"
#include "kernels/cuda/linear/tile_layout.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/elastic_buffer.h"
#include "kernels/cuda/runtime/lookahead.h"
#include "kernels/cuda/runtime/nccl_collectives.h"

namespace sluice::cuda {
namespace {

// What a block may have on gaming cards. The portable kernels are held to it on any GPU.
constexpr size_t kLeastSharedBytes = 99 << 10;

// Owns a CUDA handle.
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>,
                              decltype([](Handle handle) { kDestroy(handle); })>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

Stream CreateStream() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return Stream(stream);
}

Event CreateEvent() {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return Event(event);
}

class CudaFence : public Fence {
 public:
  explicit CudaFence(cudaStream_t stream) : stream_(stream), event_(CreateEvent()) {}

  void Place() override { Check(cudaEventRecord(event_.get(), stream_), "recording an event"); }
  bool Reached() override {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status != cudaErrorNotReady) Check(status, "running a step");
    return status == cudaSuccess;
  }
  void Wait() override { Check(cudaEventSynchronize(event_.get()), "running a step"); }
  void HoldBack(cudaStream_t other) {
    Check(cudaStreamWaitEvent(other, event_.get()), "joining two streams");
  }

 private:
  cudaStream_t stream_;
  Event event_;
};

class CudaCopyQueue final : public CopyQueue {
 public:
  explicit CudaCopyQueue(cudaStream_t main) : main_(main), queued_(main) {}

  std::unique_ptr<Fence> Copy(std::span<const Piece> pieces) override {
    queued_.Place();
    queued_.HoldBack(own_.get());
    if (!pieces.empty()) Start(pieces);
    auto fence = std::make_unique<CudaFence>(own_.get());
    fence->Place();
    return fence;
  }
  void HoldBack(Fence& fence) override { dynamic_cast<CudaFence&>(fence).HoldBack(main_); }

 private:
  void Start(std::span<const Piece> pieces) {
#if CUDART_VERSION >= 13000
    std::vector<void*> targets;
    std::vector<const void*> sources;
    std::vector<size_t> sizes;
    for (const Piece& piece : pieces) {
      targets.push_back(piece.to);
      sources.push_back(piece.from);
      sizes.push_back(piece.bytes);
    }
    cudaMemcpyAttributes how{.srcAccessOrder = cudaMemcpySrcAccessOrderStream,
                             .flags = cudaMemcpyFlagPreferOverlapWithCompute};
    size_t first = 0;
    Check(cudaMemcpyBatchAsync(targets.data(), sources.data(), sizes.data(), sizes.size(), &how,
                               &first, 1, own_.get()),
          "copying");
#else
    for (const Piece& piece : pieces) {
      Check(cudaMemcpyAsync(piece.to, piece.from, piece.bytes, cudaMemcpyDefault, own_.get()),
            "copying");
    }
#endif
  }

  cudaStream_t main_;
  Stream own_ = CreateStream();
  CudaFence queued_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int gpu) : gpu_(gpu) {
    Check(cudaSetDevice(gpu), "opening the GPU");
    Check(cudaGetDeviceProperties(&properties_, gpu), "reading the GPU's properties");
    if (!HasCodeForDevice()) {
      throw Error(
          "this build has no code for the {} (compute capability {}.{}): it was made for {}. "
          "Sluice needs 8.0 or newer, and a build on this machine",
          properties_.name, properties_.major, properties_.minor, SLUICE_CUDA_ARCHITECTURES);
    }
    queue_.stream = (stream_ = CreateStream()).get();
    queue_.side_stream = (side_stream_ = CreateStream()).get();
    queue_.side_event = (side_event_ = CreateEvent()).get();
    if (cublasLtCreate(&queue_.blas) != CUBLAS_STATUS_SUCCESS)
      throw Error("cuBLASLt does not start");
    blas_.reset(queue_.blas);
    int watchdog = 0;
    Check(cudaDeviceGetAttribute(&watchdog, cudaDevAttrKernelExecTimeout, gpu),
          "reading the GPU's properties");
    has_watchdog_ = watchdog != 0;
    ChooseInstructions();
    counters_ = Allocate(Queue::kNumCounters * sizeof(int));
    queue_.counters = reinterpret_cast<int*>(counters_.get());
    Check(cudaMemsetAsync(queue_.counters, 0, Queue::kNumCounters * sizeof(int), queue_.stream),
          "clearing memory");
    const std::vector<uint32_t> books = ListCodeBooks();
    code_books_ = Allocate(std::span(books).size_bytes());
    Upload(code_books_.get(), books.data(), std::span(books).size_bytes());
    queue_.code_books = reinterpret_cast<const uint32_t*>(code_books_.get());
  }

  std::string Describe() const override { return properties_.name; }
  bool is_host() const override { return false; }
  FloatType activation_type() const override { return FloatType::kBF16; }
  FloatType WeightType(FloatType) const override { return FloatType::kBF16; }

  bool QuantisesInput(const LinearOp& op) const override {
    return cuda::QuantisesInput(queue_, op);
  }

  int delta_log_entries() const override { return DeltaNetOp::kGpuLogEntries; }
  bool has_watchdog() const override { return has_watchdog_; }

  MemoryInfo Memory() const override {
    MemoryInfo memory;
    Check(cudaMemGetInfo(&memory.available, &memory.total), "reading the GPU's free memory");
    return memory;
  }

  double MeasureBandwidth() override {
    constexpr int kReads = 20;
    const size_t bytes = std::min(size_t{2} << 30, Memory().available / 2);
    const Buffer buffer = Allocate(bytes);
    RunScramble(queue_, buffer.get(), bytes);
    RunRead(queue_, buffer.get(), bytes);
    Check(cudaStreamSynchronize(queue_.stream), "reading memory");
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kReads; ++i) RunRead(queue_, buffer.get(), bytes);
    Check(cudaStreamSynchronize(queue_.stream), "reading memory");
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return kReads * static_cast<double>(bytes) / taken.count();
  }

  Buffer Allocate(size_t bytes) override {
    void* memory = nullptr;
    if (cudaMalloc(&memory, bytes) != cudaSuccess) {
      throw Error(
          "cannot take {} on the {}, which has {} free: stop what else uses it, or lower "
          "--memory-ratio",
          FormatBytes(bytes), Describe(), FormatBytes(Memory().available));
    }
    return {static_cast<std::byte*>(memory), [](std::byte* bytes) { cudaFree(bytes); }};
  }

  std::unique_ptr<ElasticBuffer> Reserve(size_t bytes, size_t chunk_bytes) override {
    return ReserveAddresses(gpu_, bytes, chunk_bytes);
  }
  size_t least_chunk_bytes() const override { return kMappingBytes; }

  Buffer Pin(std::byte* memory, size_t bytes) override {
    Check(cudaSetDevice(gpu_), "opening the GPU");
    if (cudaHostRegister(memory, bytes, cudaHostRegisterMapped) != cudaSuccess) {
      cudaGetLastError();
      return nullptr;
    }
    void* mapped = nullptr;
    Check(cudaHostGetDevicePointer(&mapped, memory, 0), "mapping host memory");
    return {static_cast<std::byte*>(mapped), [memory](std::byte*) { cudaHostUnregister(memory); }};
  }

  Buffer TryAllocateStaging(size_t bytes) override {
    void* memory = nullptr;
    if (cudaMallocHost(&memory, bytes) != cudaSuccess) {
      cudaGetLastError();
      return nullptr;
    }
    return {static_cast<std::byte*>(memory), [](std::byte* bytes) { cudaFreeHost(bytes); }};
  }

  void Copy(void* to, const void* from, size_t bytes) override {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue_.stream), "copying");
  }

  void Upload(void* to, const void* from, size_t bytes) override {
    Check(cudaSetDevice(gpu_), "opening the GPU");
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, cudaStreamPerThread),
          "uploading");
    Check(cudaStreamSynchronize(cudaStreamPerThread), "uploading");
  }

  std::unique_ptr<Fence> CreateFence() override {
    return std::make_unique<CudaFence>(queue_.stream);
  }

  std::unique_ptr<CopyQueue> CreateCopyQueue() override {
    return std::make_unique<CudaCopyQueue>(queue_.stream);
  }

  size_t ScratchBytes(const Op& op) const override {
    return std::visit([&](const auto& kind) { return cuda::ScratchBytes(queue_, kind); }, op);
  }

  void Run(const Op& op, std::byte* scratch) override {
    std::visit([&](const auto& kind) { cuda::Run(queue_, kind, Scratch(scratch)); }, op);
  }

  std::function<void()> Compile(const Program& program) override {
    const auto upcoming =
        PlanLookahead(program, queue_.dependent_launch ? properties_.l2CacheSize : 0);
    Check(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeRelaxed), "recording a graph");
    for (size_t i = 0; i < program.size(); ++i) {
      queue_.upcoming = upcoming[i];
      Run(program[i].op, program[i].scratch);
    }
    queue_.upcoming = {};
    cudaGraph_t recorded = nullptr;
    Check(cudaStreamEndCapture(queue_.stream, &recorded), "recording a graph");
    const Owned<cudaGraph_t, cudaGraphDestroy> recording(recorded);
    cudaGraphExec_t graph = nullptr;
    Check(cudaGraphInstantiate(&graph, recorded, 0), "preparing a graph");
    return [graph = std::shared_ptr<CUgraphExec_st>(graph, cudaGraphExecDestroy),
            stream = queue_.stream] {
      Check(cudaGraphLaunch(graph.get(), stream), "launching a graph");
    };
  }

  // PCIe carries no atomics between GPUs.
  bool HasNvlinkTo(int gpu) const override {
    int atomics = 0;
    if (cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported, gpu_, gpu) !=
        cudaSuccess)
      cudaGetLastError();
    return atomics != 0;
  }

  std::unique_ptr<Collectives> Connect(Peers& peers) override {
    return ConnectWithNccl(queue_, peers);
  }

 private:
  // The two variables let one GPU run what others would: see docs/testing.md.
  void ChooseInstructions() {
    const char* portable = std::getenv("SLUICE_PORTABLE_KERNELS");
    const char* multiprocessors = std::getenv("SLUICE_MULTIPROCESSORS");
    queue_.num_multiprocessors = properties_.multiProcessorCount;
    if (multiprocessors != nullptr) {
      queue_.num_multiprocessors = static_cast<int>(std::clamp<int64_t>(
          std::strtol(multiprocessors, nullptr, 10), 1, queue_.num_multiprocessors));
    }
    queue_.max_shared_bytes =
        portable != nullptr ? kLeastSharedBytes : properties_.sharedMemPerBlockOptin;
    queue_.dependent_launch =
        properties_.major >= 9 && (portable == nullptr || std::string_view(portable) == "early");
    const bool hopper = properties_.major == 9 && portable == nullptr;
    queue_.warpgroup_mma =
        hopper && std::string_view(SLUICE_CUDA_ARCHITECTURES).find("90a") != std::string_view::npos;
    queue_.block_fp8 = hopper && CUDART_VERSION >= 12090 && cublasLtGetVersion() >= 120900;
  }

  int gpu_;
  bool has_watchdog_ = false;
  cudaDeviceProp properties_{};
  Queue queue_;
  Stream stream_;
  Stream side_stream_;
  Event side_event_;
  Owned<cublasLtHandle_t, cublasLtDestroy> blas_;
  Buffer counters_;
  Buffer code_books_;
};

}  // namespace

void Check(cudaError_t status, const char* what) {
  if (status != cudaSuccess)
    throw Error("CUDA failed while {}: {}", what, cudaGetErrorString(status));
}

std::unique_ptr<Backend> CreateBackend(int gpu) { return std::make_unique<CudaBackend>(gpu); }

}  // namespace sluice::cuda
