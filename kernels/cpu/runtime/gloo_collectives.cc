#include "kernels/cpu/runtime/gloo_collectives.h"

#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <algorithm>
#include <map>

#include "common/error.h"
#include "kernels/formats/floats.h"

namespace sluice::cpu {
namespace {

// Telling a slow rank from a hung one is the supervisor's job.
constexpr std::chrono::hours kPatience(24);

// Gloo has each rank set a few keys, the same number on all, and then get the others'.
class PeerStore final : public gloo::rendezvous::Store {
 public:
  explicit PeerStore(Peers& peers) : peers_(peers) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    const std::vector<std::string> keys = peers_.Exchange(key);
    const std::vector<std::string> values = peers_.Exchange({data.begin(), data.end()});
    for (size_t i = 0; i < keys.size(); ++i) known_[keys[i]] = {values[i].begin(), values[i].end()};
  }
  std::vector<char> get(const std::string& key) override { return known_.at(key); }
  void wait(const std::vector<std::string>& /*keys*/) override {}
  using Store::wait;

 private:
  Peers& peers_;
  std::map<std::string, std::vector<char>> known_;
};

template <class Work>
void NamingFailure(const Work& work) {
  try {
    work();
  } catch (const gloo::Exception& error) {
    throw Error("the link to another rank failed: {}", error.what());
  }
}

size_t CountOf(const Activations& rows) { return static_cast<size_t>(rows.rows) * rows.cols; }

void SumBf16(void* sums, const void* left, const void* right, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    static_cast<uint16_t*>(sums)[i] =
        FloatToBf16(Bf16ToFloat(static_cast<const uint16_t*>(left)[i]) +
                    Bf16ToFloat(static_cast<const uint16_t*>(right)[i]));
  }
}

class GlooCollectives final : public Collectives {
 public:
  explicit GlooCollectives(Peers& peers)
      : context_(std::make_shared<gloo::rendezvous::Context>(
            peers.rank(), static_cast<int>(peers.Exchange("").size()))) {
    NamingFailure([&] {
      gloo::transport::tcp::attr address;
      address.hostname = peers.own_host().empty() ? "127.0.0.1" : peers.own_host();
      auto device = gloo::transport::tcp::CreateDevice(address);
      PeerStore store(peers);
      context_->setTimeout(kPatience);
      context_->connectFullMesh(store, device);
    });
  }

  void Run(const AllReduceOp& op) override {
    if (op.wire != nullptr) return SumInBf16(op);
    const Activations& part = op.part;
    const Activations& total = op.total;
    auto* const sums = static_cast<float*>(total.data);
    if (part.data != total.data) {
      std::copy_n(static_cast<float*>(part.data), CountOf(part), sums);
      std::fill_n(static_cast<float*>(part.data), CountOf(part), 0);
    }
    NamingFailure([&] {
      gloo::AllreduceOptions options(context_);
      options.setOutput(sums, CountOf(total));
      options.setReduceFunction(
          static_cast<void (*)(void*, const void*, const void*, size_t)>(gloo::sum<float>));
      gloo::allreduce(options);
    });
  }

  void Run(const GatherColumnsOp& op) override {
    const auto& [ranks, part, widths, whole, buffer] = op;
    if (context_->rank > 0) return Run(SendOp{this, 0, part});
    size_t first = 0;
    for (int rank = 0; rank < context_->size; first += widths[rank++]) {
      const size_t width = widths[rank];
      if (rank > 0) Run(ReceiveOp{this, rank, {buffer, whole.type, whole.rows, widths[rank]}});
      const float* from = rank > 0 ? buffer : static_cast<const float*>(part.data);
      for (size_t row = 0; row < static_cast<size_t>(whole.rows); ++row) {
        std::copy_n(from + row * width, width,
                    static_cast<float*>(whole.data) + row * whole.cols + first);
      }
    }
  }

  void Run(const BroadcastOp& op) override {
    NamingFailure([&] {
      gloo::BroadcastOptions options(context_);
      options.setRoot(op.root);
      options.setOutput(static_cast<char*>(op.data), op.bytes);
      gloo::broadcast(options);
    });
  }

  void Run(const SendOp& op) override {
    NamingFailure([&] {
      const auto buffer = BufferOf(op.rows);
      buffer->send(op.to, kSlot);
      buffer->waitSend();
    });
  }

  void Run(const ReceiveOp& op) override {
    NamingFailure([&] {
      const auto buffer = BufferOf(op.rows);
      buffer->recv(op.from, kSlot);
      buffer->waitRecv();
    });
  }

 private:
  static constexpr uint64_t kSlot = 0;  // Gloo's own collectives use others.

  std::unique_ptr<gloo::transport::UnboundBuffer> BufferOf(const Activations& rows) {
    return context_->createUnboundBuffer(rows.data, CountOf(rows) * sizeof(float));
  }

  void SumInBf16(const AllReduceOp& op) {
    const size_t count = CountOf(op.part);
    auto* const part = static_cast<float*>(op.part.data);
    std::transform(part, part + count, op.wire, FloatToBf16);
    std::fill_n(part, count, 0);
    NamingFailure([&] {
      gloo::AllreduceOptions options(context_);
      options.setOutput(op.wire, count);
      options.setReduceFunction(SumBf16);
      gloo::allreduce(options);
    });
    auto* const total = static_cast<float*>(op.total.data);
    for (size_t i = 0; i < count; ++i) total[i] += Bf16ToFloat(op.wire[i]);
  }

  std::shared_ptr<gloo::rendezvous::Context> context_;
};

}  // namespace

std::unique_ptr<Collectives> ConnectWithGloo(Peers& peers) {
  return std::make_unique<GlooCollectives>(peers);
}

}  // namespace sluice::cpu
