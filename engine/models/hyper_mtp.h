#pragma once

#include <functional>
#include <string>

#include "engine/models/hyper_decoder.h"

namespace sluice {

struct HyperMtpOptions {
  NormStyle norms;
  std::string prefix;  // Of its modules.
  HyperConnectionOp merge;
  // Adds its layers, of which the first is the attention that it returns.
  std::function<const CachingLayer&(HyperDecoder&, ModelSource&)> add_layers;
};

// DeepSeek's multi-token prediction layer. It is as Mtp, but takes the model's four streams, and
// projects each by itself.
class HyperMtp final : public Drafter {
 public:
  HyperMtp(ModelSource& source, const Model& model, const HyperMtpOptions& options);

  void Follow(const Pass& pass, const ModelInput& input, Activations rows) const override;
  Activations Recall(const Pass& pass) const override;
  void Draft(const Pass& pass, const ModelInput& input, Activations rows, bool more) const override;

 private:
  Activations Shift(const Pass& pass, Activations rows) const;
  Activations ProjectStreams(const Pass& pass, Activations rows) const;
  Activations ProjectEmbedding(const Pass& pass, const ModelInput& input) const;

  Linear of_embedding_;
  Linear of_stream_;
  HyperDecoder layers_;
  const CachingLayer* attention_ = nullptr;
  CachePart latest_rows_;
};

}  // namespace sluice
