#pragma once

#include <functional>

#include "engine/models/model.h"
#include "engine/step_input.h"

namespace sluice {

// The device memory of a step, beside the weights and the caches, and the ops that run in it.
class StepBuffers {
 public:
  using Execute = std::function<void(const Op&, std::byte*)>;

  // Takes its arrays from `arena`, and the rest of that as the layers' workspace.
  StepBuffers(Arena arena, const proto::ModelLimits& limits, const Model& model,
              const Backend& backend, Caches caches);

  // What such an object takes in the largest steps that `limits` allow.
  static size_t Bytes(const proto::ModelLimits& limits, const Model& model, const Backend& backend);

  const StepArrays& arrays() const { return arrays_; }
  TokenCount* counts_of(uint32_t slot) const { return counts_ + size_t{slot} * logits_.cols; }

  void Forward(const Batch& counts, int num_logit_rows, const Execute& execute);
  void Sample(int num_rows, const Execute& execute);

 private:
  Activations Logits(int rows) const { return {logits_.data, logits_.type, rows, logits_.cols}; }

  const Model& model_;
  const Backend& backend_;
  Caches caches_;
  Arena arena_;
  StepArrays arrays_;
  Activations logits_;
  TokenCount* counts_;
  int32_t* latest_tokens_;
};

}  // namespace sluice
