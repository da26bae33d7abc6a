#pragma once

#include <memory>
#include <vector>

#include "engine/layers/layer.h"

namespace sluice {

// The tokens of a pass, and the rows of it whose logits are wanted. All of it is on the device.
struct ModelInput {
  const int32_t* tokens = nullptr;  // As in EmbedOp.
  const int32_t* latest_tokens = nullptr;
  const int32_t* logit_rows = nullptr;  // Ascending. There are as many as `logits` has rows.
  Activations logits;
};

struct ModelOptions {
  // Modules under the root.
  const char* embedding = "embed_tokens";
  const char* final_norm = "norm";
  float embedding_scale = 1;
  float logit_scale = 1;
};

// An embedding, a stack of layers and an output head. A family is a function that builds one.
class Model {
 public:
  // Takes the embedding, the final norm and the head.
  Model(ModelSource& source, int context_length, const ModelOptions& options = {});

  template <class Kind, class... Args>
  void Add(Args&&... args) {
    layers_.push_back(std::make_unique<Kind>(std::forward<Args>(args)...));
  }

  int vocab_size() const { return vocab_size_; }
  // Whether this rank gets the logits.
  bool leads() const { return leads_; }
  int context_length() const { return context_length_; }

  void Forward(const Pass& pass, const ModelInput& input) const;

 private:
  void ComputeLogits(const Pass& pass, Activations rows, Activations logits) const;

  int vocab_size_;
  bool leads_;
  std::vector<int> vocab_parts_;  // The size of each rank's.
  EmbedOp embedding_;
  std::vector<std::unique_ptr<Layer>> layers_;
  LinearOp head_;
  int context_length_;
};

}  // namespace sluice
