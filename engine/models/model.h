#pragma once

#include <memory>

#include "engine/layers/vocabulary.h"

namespace sluice {

class Tower;

// Layers that propose a model's next tokens from its own last rows.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // After every pass of the model, with what its Forward returned.
  virtual void Follow(const Pass& pass, const ModelInput& input, Activations rows) const = 0;
  // These take lone tokens. Recall returns new rows, for the first draft of each. Draft gives the
  // logits of the tokens' successors, and if there are `more`, leaves the rows for the next.
  virtual Activations Recall(const Pass& pass) const = 0;
  virtual void Draft(const Pass& pass, const ModelInput& input, Activations rows,
                     bool more) const = 0;
};

// A family's forward pass, over this rank's part of the weights.
class Model {
 public:
  Model(Vocabulary vocabulary, int context_length)
      : vocabulary_(std::move(vocabulary)), context_length_(context_length) {}
  virtual ~Model() = default;

  const Vocabulary& vocabulary() const { return vocabulary_; }
  int context_length() const { return context_length_; }
  // Null if it has none.
  const Drafter* drafter() const { return drafter_.get(); }
  void set_drafter(std::unique_ptr<Drafter> drafter) { drafter_ = std::move(drafter); }
  // Null if it sees no images. After the first stage it has no weights, and only tells the rope.
  const Tower* tower() const { return tower_.get(); }
  const Tower* encoder() const { return stage_.is_first() ? tower() : nullptr; }
  void set_tower(std::shared_ptr<const Tower> tower) { tower_ = std::move(tower); }
  const PipelineStage& stage() const { return stage_; }
  bool bf16_sums() const { return bf16_sums_; }
  void Place(const PipelineStage& stage, bool bf16_sums) {
    stage_ = stage;
    bf16_sums_ = bf16_sums;
  }

  // From the embedded tokens, which it may change, to the last rows, which are kept. It begins with
  // Pass::Receive and ends with Pass::Send. After the first stage, `embedded` holds nothing yet.
  virtual Activations Forward(const Pass& pass, Activations embedded) const = 0;
  // What the head takes of those.
  virtual Activations ForHead(const Pass& /*pass*/, Activations rows) const { return rows; }

 private:
  Vocabulary vocabulary_;
  int context_length_;
  std::unique_ptr<Drafter> drafter_;
  std::shared_ptr<const Tower> tower_;
  PipelineStage stage_;
  bool bf16_sums_ = false;
};

}  // namespace sluice
