#pragma once

#include <map>

#include "engine/models/model.h"
#include "engine/step/step_images.h"

namespace sluice {

// Writes the program of each stage of a step, and lays out the device memory that they share.
class Stages {
 public:
  // Takes its arrays from `arena`, and the rest of that as the layers' workspace. The groups of
  // ranks are as in Pass.
  Stages(Arena arena, const proto::ModelLimits& limits, const Model& model, FloatType native,
         Collectives* ranks, Collectives* pipeline);

  // What it takes of its arena in any step of up to this many tokens, which encodes no tile of more
  // than `tile_tokens`. That is 0 for a step without images.
  static size_t WorkspaceBytes(const proto::ModelLimits& limits, const Model& model,
                               const Backend& backend, int tokens, int tile_tokens);

  // Where a step with images has them, at the start of the layers' workspace.
  struct ImageMemory {
    RopePosition* positions = nullptr;
    Activations rows;        // Of the pieces, one after another.
    uint8_t* rgb = nullptr;  // Of the tile that is being encoded. It is the last to be taken.
  };
  ImageMemory MemoryOf(const StepCounts& counts, const StepImages& images) const;

  const StepArrays& arrays() const { return arrays_; }
  TokenCount* counts_of(uint32_t slot) const { return counts_ + size_t{slot} * logits_.cols; }

  // The MTP layer's passes, which put a round's drafts among its tokens.
  Program Drafts(const StepCounts& counts, const Caches& caches, bool leads);
  // A pipeline's last stage gives them to the others. No other step is then under way.
  Program ShareDrafts() const;
  // Brings one of the pieces from the encoder cache, after it has encoded the tile if it `encodes`.
  Program Encoder(const StepCounts& counts, const StepImages& images, size_t piece, bool encodes);
  // From the tokens to the logits, or a pipeline stage's part of that way.
  Program Target(const StepCounts& counts, int num_logit_rows, const Caches& caches,
                 const StepImages& images = {});
  // The leader samples, and unless they are a pipeline's, gives the other ranks its tokens.
  Program Sampler(const StepCounts& counts, bool leads);
  // Takes the recurrent states past the kept part of the round that ran last.
  Program Replay(const StepCounts& round, const StepCounts& kept, const Caches& caches);
  // Adds the kept draws to the slots' counts.
  Program Count(const StepCounts& kept) const;

 private:
  Activations Logits(int rows) const { return {logits_.data, logits_.type, rows, logits_.cols}; }
  void Sample(const Pass& pass, const StepCounts& counts, int num_rows, const SampleRow* rows,
              bool leads) const;
  std::vector<Batch> BatchesOf(const StepCounts& counts) const;
  Program Forward(const StepCounts& counts, int num_logit_rows, const Caches& caches, Arena* kept,
                  const StepImages& images = {});
  ImageMemory TakeImageMemory(Arena& arena, const StepCounts& counts,
                              const StepImages& images) const;

  const Model& model_;
  FloatType native_;
  Collectives* ranks_;
  Collectives* pipeline_;
  size_t num_slots_;
  size_t max_round_tokens_;
  Arena arena_;
  StepArrays arrays_;
  Activations logits_;
  TokenCount* counts_;
  int32_t* latest_tokens_;
  Activations encoder_cache_;
  std::map<int, size_t> kept_bytes_;  // By the tokens of a round.
};

}  // namespace sluice
