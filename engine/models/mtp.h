#pragma once

#include <functional>
#include <string>

#include "engine/models/decoder.h"

namespace sluice {

struct MtpOptions {
  NormStyle norms;
  // Modules.
  std::string projection;  // Of the normed embedding and the normed row, side by side.
  std::string embedding_norm;
  std::string hidden_norm;
  std::string final_norm;
  // Adds its layers, of which the first is the attention that it returns.
  std::function<const CachingLayer&(Decoder&, ModelSource&)> add_layers;
};

// Calls `build` with a source whose weights stay on the device, where an expert cache would miss
// the room.
void BuildResident(ModelSource& source, const std::function<void(ModelSource&)>& build);

// A multi-token prediction layer. From the model's normed last row of token t - 1 and the embedding
// of token t, it predicts token t + 1.
//
// Its cache has that pair at position t, one later than in training, which a rope does not notice.
// So a page depends on no token after it, and is shared like any other.
class Mtp final : public Drafter {
 public:
  Mtp(ModelSource& source, const Model& model, const MtpOptions& options);

  void Follow(const Pass& pass, const ModelInput& input, Activations rows) const override;
  Activations Recall(const Pass& pass) const override;
  void Draft(const Pass& pass, const ModelInput& input, Activations rows, bool more) const override;

 private:
  Activations Shift(const Pass& pass, Activations rows) const;
  Activations Project(const Pass& pass, const ModelInput& input, Activations normed_rows) const;

  RmsNorm models_norm_;
  Linear of_embedding_;
  Linear of_rows_;
  Decoder layers_;
  const CachingLayer* attention_ = nullptr;
  CachePart latest_rows_;
};

}  // namespace sluice
