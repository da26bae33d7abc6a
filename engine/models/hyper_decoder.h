#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/models/model.h"

namespace sluice {

// A model whose residual is four streams, with a hyper-connection before each layer.
class HyperDecoder final : public Model {
 public:
  // `merge` makes the head's rows of the streams. With `ends_in_streams` that is left to ForHead,
  // for a drafter that takes them.
  HyperDecoder(Vocabulary vocabulary, int context_length, const HyperConnectionOp& merge,
               bool ends_in_streams)
      : Model(std::move(vocabulary), context_length),
        merge_(merge),
        ends_in_streams_(ends_in_streams) {}

  // `op` has the constants and the number of mixes. The tensors' names start with `prefix`.
  static HyperConnectionOp LoadConnection(ModelSource& source, HyperConnectionOp op,
                                          const std::string& prefix);

  template <class Kind, class... Args>
  const Kind& Add(const HyperConnectionOp& connection, Args&&... args) {
    connections_.push_back(connection);
    return static_cast<const Kind&>(
        *layers_.emplace_back(std::make_unique<Kind>(std::forward<Args>(args)...)));
  }

  Activations Forward(const Pass& pass, Activations embedded) const override;
  Activations ForHead(const Pass& pass, Activations rows) const override;

  // Adds `added` to each stream, and runs the layers. It uses those rows up.
  void Advance(const Pass& pass, Activations streams, Activations added) const;
  // The same, but only as far as the first layer's input, which it returns.
  Activations FirstInput(const Pass& pass, Activations streams, Activations added) const;

 private:
  Activations Merge(const Pass& pass, Activations streams) const;

  HyperConnectionOp merge_;
  bool ends_in_streams_;
  std::vector<HyperConnectionOp> connections_;
  std::vector<std::unique_ptr<Layer>> layers_;
};

}  // namespace sluice
