// The experts that the layers leave to the cache.
#pragma once

#include <algorithm>
#include <vector>

#include "engine/loading/transfers.h"
#include "kernels/ops/ops.h"

namespace sluice {

// Which weights the device does without.
enum class Offload : uint8_t {
  kNothing,
  kExperts,
  kMlps,  // Of a model with no experts. Each MLP is then one expert, or a few.
};

// How to read one record, to any place.
class RecordSource {
 public:
  // The transfers fill a record at `record`.
  RecordSource(std::vector<Transfer> transfers, const std::byte* record)
      : transfers_(std::move(transfers)), record_(record) {}

  void ReadTo(std::byte* place) const {
    for (const Transfer& transfer : transfers_) transfer.fill(place + (transfer.place - record_));
  }
  void AppendTransfers(std::byte* place, std::vector<Transfer>& to) const {
    for (const Transfer& transfer : transfers_)
      to.push_back({place + (transfer.place - record_), transfer.bytes, transfer.fill});
  }

 private:
  std::vector<Transfer> transfers_;
  const std::byte* record_;
};

struct ExpertCatalogue {
  int size() const { return static_cast<int>(layers.size()) * per_layer; }
  int top_k() const { return layers.front().num_choices; }
  std::vector<size_t> record_bytes() const {
    std::vector<size_t> bytes(layers.size());
    std::ranges::transform(layers, bytes.begin(), &ExpertsOp::record_bytes);
    return bytes;
  }

  // Of the routed experts alone, with the norm and without the other pointers.
  std::vector<ExpertsOp> layers;
  // This rank's experts of each layer, in the router's numbers.
  int first_expert = 0;
  int per_layer = 0;
  // Numbered through all layers. Empty if the experts are among the weights.
  std::vector<RecordSource> records;
};

}  // namespace sluice
