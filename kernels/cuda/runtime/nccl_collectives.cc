#include "kernels/cuda/runtime/nccl_collectives.h"

#include "common/error.h"

#if __has_include(<nccl.h>)

#include <glog/logging.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "common/platform/shared_library.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/runtime/wire.h"

namespace sluice::cuda {
namespace {

class Nccl {
  template <class Function>
  Function* Find(const char* name) {
    static const SharedLibrary library("libnccl.so.2");
    Function* const function = library.Find<Function>(name);
    if (function == nullptr) {
      throw Error("several GPUs need NCCL, which does not load: {}. Install libnccl2",
                  library.is_loaded() ? fmt::format("it has no {}", name) : library.fault());
    }
    return function;
  }

 public:
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member.
#define SLUICE_FROM_NCCL(name, function) \
  decltype(function)* name = Find<decltype(function)>(#function)
  // NOLINTEND(bugprone-macro-parentheses)
  SLUICE_FROM_NCCL(get_id, ncclGetUniqueId);
  SLUICE_FROM_NCCL(join, ncclCommInitRank);
  SLUICE_FROM_NCCL(all_reduce, ncclAllReduce);
  SLUICE_FROM_NCCL(broadcast, ncclBroadcast);
  SLUICE_FROM_NCCL(send, ncclSend);
  SLUICE_FROM_NCCL(receive, ncclRecv);
  SLUICE_FROM_NCCL(begin_group, ncclGroupStart);
  SLUICE_FROM_NCCL(end_group, ncclGroupEnd);
  SLUICE_FROM_NCCL(describe, ncclGetErrorString);
  SLUICE_FROM_NCCL(last_error, ncclGetLastError);
#undef SLUICE_FROM_NCCL
};

// NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
void AllowSharedGpu(Peers& peers) {
  int gpu = 0;
  cudaDeviceProp properties{};
  Check(cudaGetDevice(&gpu), "opening the GPU");
  Check(cudaGetDeviceProperties(&properties, gpu), "reading the GPU's properties");
  std::vector<std::string> ids = peers.Exchange({properties.uuid.bytes, sizeof(properties.uuid)});
  std::ranges::sort(ids);
  if (std::ranges::adjacent_find(ids) == ids.end()) return;
  LOG_IF(WARNING, peers.rank() == 0 && std::getenv("NCCL_HOSTID") == nullptr)
      << "Ranks share a GPU: they take turns, and talk through sockets, which is very slow";
  setenv("NCCL_HOSTID", fmt::format("sluice-rank-{}", peers.rank()).c_str(), 0);
  if (peers.own_host().empty()) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
}

size_t CountOf(const Activations& rows) { return static_cast<size_t>(rows.rows) * rows.cols; }

// It lasts as long as its process: leaving a communicator waits for the other ranks.
class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(const Queue& queue, Peers& peers) : queue_(queue), rank_(peers.rank()) {
    AllowSharedGpu(peers.world());  // NCCL reads a process's host only once.
    // So that its buffers are taken now, before the memory is planned.
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    ncclUniqueId id{};
    if (rank_ == 0) Expect(nccl_.get_id(&id));
    const std::vector<std::string> ids = peers.Exchange({id.internal, sizeof(id.internal)});
    std::memcpy(id.internal, ids.front().data(), sizeof(id.internal));
    Expect(nccl_.join(&communicator_, static_cast<int>(ids.size()), id, rank_));
    size_ = ids.size();
    OpenLinksToRankZero();
  }

  void Run(const AllReduceOp& op) override {
    const Activations& part = op.part;
    const Activations& total = op.total;
    if (op.wire != nullptr) {
      MoveToWire(queue_, static_cast<float*>(part.data), op.wire, CountOf(part));
      Expect(nccl_.all_reduce(op.wire, op.wire, CountOf(part), ncclBfloat16, ncclSum, communicator_,
                              queue_.stream));
      return AddFromWire(queue_, op.wire, static_cast<float*>(total.data), CountOf(part));
    }
    Expect(nccl_.all_reduce(part.data, total.data, CountOf(total), ncclFloat32, ncclSum,
                            communicator_, queue_.stream));
    if (part.data != total.data) cuda::Run(queue_, ClearOp{part}, Scratch());
  }

  void Run(const GatherColumnsOp& op) override {
    const auto& [ranks, part, widths, whole, buffer] = op;
    if (rank_ > 0) return Run(SendOp{this, 0, part});
    const size_t rows = whole.rows;
    Expect(nccl_.begin_group());
    for (size_t rank = 1, first = widths[0]; rank < size_; first += widths[rank++]) {
      Expect(nccl_.receive(buffer + rows * first, rows * widths[rank], ncclFloat32,
                           static_cast<int>(rank), communicator_, queue_.stream));
    }
    Expect(nccl_.end_group());
    for (size_t rank = 0, first = 0; rank < size_; first += widths[rank++]) {
      const size_t bytes = widths[rank] * sizeof(float);
      Check(cudaMemcpy2DAsync(static_cast<float*>(whole.data) + first, whole.cols * sizeof(float),
                              rank == 0 ? part.data : buffer + rows * first, bytes, bytes, rows,
                              cudaMemcpyDeviceToDevice, queue_.stream),
            "joining the ranks' logits");
    }
  }

  void Run(const BroadcastOp& op) override {
    Expect(nccl_.broadcast(op.data, op.data, op.bytes, ncclUint8, op.root, communicator_,
                           queue_.stream));
  }

  void Run(const SendOp& op) override {
    Expect(nccl_.send(op.rows.data, CountOf(op.rows), ncclFloat32, op.to, communicator_,
                      queue_.stream));
  }

  void Run(const ReceiveOp& op) override {
    Expect(nccl_.receive(op.rows.data, CountOf(op.rows), ncclFloat32, op.from, communicator_,
                         queue_.stream));
  }

 private:
  void Expect(ncclResult_t result) const {
    if (result == ncclSuccess) return;
    throw Error("NCCL failed: {} ({}). NCCL_DEBUG=WARN may say more", nccl_.describe(result),
                nccl_.last_error(communicator_));
  }

  // The first send opens its link, which takes memory and is best not done while recording.
  void OpenLinksToRankZero() {
    void* memory = nullptr;
    Check(cudaMalloc(&memory, (2 * size_ + 1) * sizeof(float)), "connecting the ranks");
    auto* const floats = static_cast<float*>(memory);
    const std::vector widths(size_, 1);
    Run(GatherColumnsOp{this,
                        {floats + 2 * size_, FloatType::kF32, 1, 1},
                        widths.data(),
                        {floats, FloatType::kF32, 1, static_cast<int>(size_)},
                        floats + size_});
    Check(cudaStreamSynchronize(queue_.stream), "connecting the ranks");
    Check(cudaFree(memory), "connecting the ranks");
  }

  Nccl nccl_;
  const Queue& queue_;
  int rank_;
  size_t size_ = 0;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<Collectives> ConnectWithNccl(const Queue& queue, Peers& peers) {
  return std::make_unique<NcclCollectives>(queue, peers);
}

}  // namespace sluice::cuda

#else

std::unique_ptr<sluice::Collectives> sluice::cuda::ConnectWithNccl(const Queue&, Peers&) {
  throw Error(
      "several GPUs need NCCL, and this build had no nccl.h: install libnccl-dev, and build again");
}

#endif
