#pragma once

#include <string>
#include <vector>

#include "engine/layers/linear.h"

namespace sluice {

// The tokens of a pass, and the rows of it whose logits are wanted. All of it is on the device.
struct ModelInput {
  const int32_t* tokens = nullptr;  // As in EmbedOp.
  const int32_t* latest_tokens = nullptr;
  const int32_t* logit_rows = nullptr;  // Ascending. There are as many as `logits` has rows.
  Activations logits;
};

struct VocabularyOptions {
  int size = 0;
  std::string embedding;  // Modules.
  std::string head;
  bool tied = false;
  float embedding_scale = 1;
  float logit_cap = 0;  // As in SoftCapOp, if it is not 0.
};

// A model's two ends: the embedding, and the output head with its norm. Ranks divide the tokens.
// Only a pipeline's first stage has the one, and its last the other.
class Vocabulary {
 public:
  Vocabulary(ModelSource& source, RmsNorm final_norm, const VocabularyOptions& options);

  // With another norm, and a head of its own if fewer bits make that much quicker to read and
  // nothing is offloaded. It has the embedding in any stage.
  Vocabulary ForDrafts(ModelSource& source, RmsNorm final_norm) const;

  int size() const { return size_; }
  int hidden_size() const { return hidden_size_; }
  const RmsNorm& final_norm() const { return head_.norm(); }
  // Returns new FP32 rows, which are kept and which every rank has whole.
  Activations Embed(const Pass& pass, const ModelInput& input) const;
  // Of the wanted ones among `rows`. Each rank has rows of its own part's width.
  void ComputeLogits(const Pass& pass, Activations rows, const ModelInput& input) const;
  // Makes those whole, for rank 0. Given how each row is sampled, only shortlists travel.
  void GatherLogits(const Pass& pass, Activations logits, const SampleRow* rows) const;

 private:
  int size_;
  int hidden_size_;
  float logit_cap_;
  std::vector<int> parts_;  // The size of each rank's.
  std::vector<int> lists_;  // Likewise, of its shortlist.
  Projection embedding_rows_;
  EmbedOp embedding_;
  Projection head_rows_;
  Linear head_;
};

}  // namespace sluice
