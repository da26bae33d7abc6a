#include "cli/check/assumed_gpu.h"

#include <algorithm>
#include <variant>

#include "kernels/ops/fused.h"

namespace sluice {
namespace {

// About what the driver and a process's context take of any GPU.
constexpr size_t kContextBytes = size_t{640} << 20;
// For cuBLASLt's workspace, and for the partial results of attention and of the sampler.
constexpr size_t kSmallScratchBytes = size_t{64} << 20;

// The BF16 values in the CUDA kernels' large buffers. Their exact sizes need a GPU to ask.
size_t ScratchValues(const auto& /*op*/) { return 0; }

// The normed input, the product before its gate, and the unpacked weight.
size_t ScratchValues(const LinearOp& op) {
  const size_t rows = op.input.rows;
  const size_t cols = op.input.cols;
  if (rows < 256) return 0;
  return rows * cols + (op.weight.rows > op.output.cols ? rows * op.weight.rows : 0) +
         (IsQuantised(op.weight.format) ? op.weight.rows * cols : 0);
}

size_t ScratchValues(const DeltaNetOp& op) {
  return size_t{2} * op.batch.num_tokens * op.channels();
}

size_t ScratchValues(const KdaOp& op) {
  return op.batch.max_length > KdaOp::kLongestExactSpan
             ? size_t{4} * op.batch.num_tokens * op.width()
             : 0;
}

// The normed input, and each choice's inner units and output.
size_t ScratchValues(const ExpertsOp& op) {
  const size_t rows = op.input.rows;
  return rows * op.input.cols + rows * op.num_choices * (op.down.cols + op.input.cols);
}

size_t ScratchValues(const Fused auto& op) {
  return LargestOverSimpleOps(op, [](const auto& simple) { return ScratchValues(simple); });
}

// The scores of two tokens for each multiprocessor.
size_t ScratchValues(const IndexOp& op) { return size_t{2} * 264 * op.max_pools; }

class AssumedGpu final : public Backend {
 public:
  explicit AssumedGpu(size_t bytes) : bytes_(bytes) {}

  std::string Describe() const override { return "an assumed GPU"; }
  bool is_host() const override { return false; }
  FloatType activation_type() const override { return FloatType::kBF16; }
  FloatType WeightType(FloatType /*stored*/) const override { return FloatType::kBF16; }
  int delta_log_entries() const override { return DeltaNetOp::kGpuLogEntries; }
  MemoryInfo Memory() const override { return {bytes_, bytes_ - std::min(bytes_, kContextBytes)}; }
  size_t least_chunk_bytes() const override { return size_t{2} << 20; }
  size_t ScratchBytes(const Op& op) const override {
    return kSmallScratchBytes +
           2 * std::visit([](const auto& kind) { return ScratchValues(kind); }, op);
  }

  double MeasureBandwidth() override { Refuse(); }
  Buffer Allocate(size_t) override { Refuse(); }
  std::unique_ptr<ElasticBuffer> Reserve(size_t, size_t) override { Refuse(); }
  Buffer Pin(std::byte*, size_t) override { Refuse(); }
  Buffer TryAllocateStaging(size_t) override { Refuse(); }
  void Copy(void*, const void*, size_t) override { Refuse(); }
  void Upload(void*, const void*, size_t) override { Refuse(); }
  std::unique_ptr<Fence> CreateFence() override { Refuse(); }
  void Run(const Op&, std::byte*) override { Refuse(); }

 private:
  [[noreturn]] static void Refuse() { throw Error("an assumed GPU can only be planned for"); }

  size_t bytes_;
};

}  // namespace

std::unique_ptr<Backend> AssumeGpu(size_t bytes) { return std::make_unique<AssumedGpu>(bytes); }

}  // namespace sluice
