// The experts of a single token. This is also what a GPU waits for when it leaves an expert or two
// to the CPU: some tens of microseconds, in which each meeting of the threads shows. So there is
// one loop, in which they draw tickets: first for rows of all the gate_ups, then for rows of the
// output. A ticket of the second kind fetches its weights while it waits for the last of the first.
// It adds the experts up in the order of the choices, whichever thread runs it.
#include "kernels/cpu/moe/lone_token.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <thread>

#include "kernels/cpu/moe/expert.h"

namespace sluice::cpu {
namespace {

// The kernels' own prefetches run this far ahead in each stream, so they miss its start.
constexpr size_t kStartBytes = 1024;
// Of each stream, for a thread that has to wait anyway.
constexpr size_t kWaitingBytes = 8192;

struct Rows {
  int begin;
  int end;
};

Rows ShareOf(int rows, int index, int count) {
  return {static_cast<int>(int64_t{rows} * index / count),
          static_cast<int>(int64_t{rows} * (index + 1) / count)};
}

// The rows of one part, as multiply_rows cuts the outputs.
int PartRows(int outputs) { return CeilDiv(outputs, kDotRows); }

// Each ticket starts new streams, so they are few, but enough to make up for a late thread.
int TicketsFor(const Cores& cores, size_t bytes) {
  constexpr size_t kUsualBytes = 128 << 10;
  const size_t threads = cores.pool.size();
  return static_cast<int>(threads * std::clamp<size_t>(bytes / threads / kUsualBytes, 2, 16));
}

[[gnu::always_inline]] inline void PrefetchBytes(const void* base, size_t offset, size_t bytes) {
  for (size_t i = 0; i < bytes; i += 64)
    __builtin_prefetch(static_cast<const char*>(base) + offset + i, 0, 2);
}

// Asks for the first `most` bytes of each stream of weights, and for their scales and biases.
[[gnu::always_inline]] inline void PrefetchStreams(const LinearOp& op, Rows rows, size_t most) {
  const Weight& weight = op.weight;
  const size_t count = rows.end - rows.begin;
  const size_t row_bytes = RowBytes(weight);
  const size_t scale_bytes = BlockScaleBytes(weight) / weight.rows;  // Too few to count in FP8.
  const bool row_scales = InfoOf(weight.format).row_scales;
  const size_t block_scales_at = BlockScalesOffset(weight);
  const size_t row_scales_at = RowScalesOffset(weight);
  const size_t high_bytes = HighRowBytes(weight);
  const size_t high_bits_at = HighBitsOffset(weight);
  for (int half = 0; half < weight.rows; half += op.output.cols) {
    for (int part = 0; part < op.output.cols; part += PartRows(op.output.cols)) {
      const size_t row = half + part + rows.begin;
      PrefetchBytes(weight.data, row * row_bytes, std::min(count * row_bytes, most));
      PrefetchBytes(weight.data, block_scales_at + row * scale_bytes,
                    std::min(count * scale_bytes, most / 4));
      PrefetchBytes(weight.data, high_bits_at + row * high_bytes,
                    std::min(count * high_bytes, most / 2));
      if (row_scales) PrefetchBytes(weight.data, row_scales_at + row * sizeof(float), 1);
      if (op.bias != nullptr) PrefetchBytes(op.bias, row * sizeof(float), 1);
    }
  }
}

size_t HiddenFloats(const ExpertsOp& op) {
  return static_cast<size_t>(op.num_choices) * op.down.cols;
}

// One thread's arrays. Each thread prepares the inputs for itself, while its first weights arrive.
struct OwnArrays {
  static size_t Bytes(const ExpertsOp& op) {
    return 2 * ArrayBytes<float>(op.input.cols) + ArrayBytes<float>(HiddenFloats(op));
  }

  OwnArrays(const ExpertsOp& op, std::byte* scratch)
      : input(TakeArray<float>(scratch, op.input.cols)),
        hidden(TakeArray<float>(scratch, HiddenFloats(op))),
        result(TakeArray<float>(scratch, op.input.cols)) {}

  float* input;
  float* hidden;
  float* result;
  bool has_input = false;
  bool has_hidden = false;
};

class LoneToken {
 public:
  LoneToken(const Cores& cores, const ExpertsOp& op, std::byte* scratch)
      : kernels_(cores.kernels),
        op_(op),
        hidden_(TakeArray<float>(scratch, HiddenFloats(op))),
        threads_scratch_(scratch) {
    for (const ExpertChoice& choice : std::span(op.choices, op.num_choices)) {
      if (const std::byte* record = op.records[choice.expert])
        experts_[num_experts_++] = {record, choice.weight};
    }
    hidden_tickets_ = TicketsFor(cores, num_experts_ * WeightBytes(op.gate_up));
    output_tickets_ = TicketsFor(cores, num_experts_ * WeightBytes(op.down));
  }

  bool empty() const { return num_experts_ == 0; }

  // Tickets are drawn in order, so each one that is waited for is in a thread's hands.
  void Work(int thread) {
    OwnArrays own(op_, threads_scratch_ + thread * OwnArrays::Bytes(op_));
    while (true) {
      const int ticket = next_ticket_.fetch_add(1, std::memory_order_relaxed);
      if (ticket >= hidden_tickets_ + output_tickets_) return;
      if (ticket < hidden_tickets_) {
        ComputeHidden(ticket, own);
        hidden_done_.fetch_add(1, std::memory_order_release);
      } else {
        AddOutputs(ticket - hidden_tickets_, own);
      }
    }
  }

 private:
  struct Expert {
    const std::byte* record;
    float weight;
  };

  bool HiddenIsDone() const {
    return hidden_done_.load(std::memory_order_acquire) == hidden_tickets_;
  }

  void Multiply(const LinearOp& op, const float* input, Rows rows) const {
    for (int row = rows.begin; row < rows.end; row += LinearBlock::kMaxRows) {
      kernels_.ProductsOf(op.weight, 1)
          .multiply_rows(op, {.input = input,
                              .first_row = row,
                              .rows = std::min(LinearBlock::kMaxRows, rows.end - row),
                              .first_token = 0,
                              .tokens = 1});
    }
  }

  void PrepareInput(OwnArrays& own) const {
    const float* input = RowOf(op_.input, 0);
    if (op_.norm.scale != nullptr) {
      kernels_.normalize(input, op_.input.cols, op_.norm, own.input);
      input = own.input;
    }
    kernels_.ProductsOf(op_.gate_up, 1)
        .arrange(input, op_.input.cols, op_.gate_up.format, own.input);
    own.has_input = true;
  }

  void ComputeHidden(int ticket, OwnArrays& own) const {
    const int part_rows = PartRows(op_.down.cols);
    const Rows all = ShareOf(num_experts_ * part_rows, ticket, hidden_tickets_);
    for (int row = all.begin; row < all.end;) {
      const int i = row / part_rows;
      const Rows rows = {row % part_rows, std::min(all.end - i * part_rows, part_rows)};
      const LinearOp gate_up = GateUpOf(op_, experts_[i].record, 1, hidden_ + i * op_.down.cols);
      PrefetchStreams(gate_up, rows, kStartBytes);
      if (!own.has_input) PrepareInput(own);
      Multiply(gate_up, own.input, rows);
      row += rows.end - rows.begin;
    }
  }

  void AwaitHidden(OwnArrays& own) const {
    // After some tens of microseconds, the thread that is awaited may need this core.
    for (int spins = 0; !HiddenIsDone(); ++spins) {
      if (spins < 1024) {
        Pause();
      } else {
        std::this_thread::yield();
      }
    }
    const int cols = op_.down.cols;
    const ProductKernels& products = kernels_.ProductsOf(op_.down, 1);
    for (int i = 0; i < num_experts_; ++i)
      products.arrange(hidden_ + i * cols, cols, op_.down.format, own.hidden + i * cols);
    own.has_hidden = true;
  }

  void AddOutputs(int ticket, OwnArrays& own) const {
    const int outputs = op_.down.rows;
    const Rows rows = ShareOf(PartRows(outputs), ticket, output_tickets_);
    if (rows.begin == rows.end) return;
    for (int i = 0; i < num_experts_; ++i) {
      const LinearOp down = DownOf(op_, experts_[i].record, 1, own.result);
      PrefetchStreams(down, rows, own.has_hidden || HiddenIsDone() ? kStartBytes : kWaitingBytes);
      if (!own.has_hidden) AwaitHidden(own);
      Multiply(down, own.hidden + i * op_.down.cols, rows);
      for (int row = rows.begin; row < outputs; row += PartRows(outputs)) {
        kernels_.add_scaled(own.result + row, std::min(rows.end - rows.begin, outputs - row),
                            experts_[i].weight, RowOf(op_.output, 0) + row);
      }
    }
  }

  const SimdKernels& kernels_;
  const ExpertsOp op_;
  float* const hidden_;  // [expert][op.down.cols]
  std::byte* const threads_scratch_;
  int hidden_tickets_;
  int output_tickets_;
  int num_experts_ = 0;
  std::array<Expert, kMaxChoices> experts_;

  alignas(ThreadPool::kApart) std::atomic<int> next_ticket_ = 0;
  alignas(ThreadPool::kApart) std::atomic<int> hidden_done_ = 0;
};

}  // namespace

size_t LoneTokenScratchBytes(const Cores& cores, const ExpertsOp& op) {
  return ArrayBytes<float>(HiddenFloats(op)) + cores.pool.size() * OwnArrays::Bytes(op);
}

void RunLoneToken(const Cores& cores, const ExpertsOp& op, std::byte* scratch) {
  LoneToken token(cores, op, scratch);
  if (token.empty()) return;
  cores.pool.For(cores.pool.size(), [&](int /*task*/, int thread) { token.Work(thread); });
}

}  // namespace sluice::cpu
