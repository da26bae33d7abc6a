#include "engine/models/model.h"

namespace sluice {

Model::Model(ModelSource& source, const std::string& root, int context_length)
    : context_length_(context_length) {
  const auto table = [&](const std::string& module) {
    return source.weights.Matrix({{module, source.config.Size("vocab_size")}}, source.hidden_size);
  };
  // A tied checkpoint stores either tensor. If it stores both they may differ, so both are used.
  const std::string embedding = root + ".embed_tokens";
  const bool tied = source.config.Flag("tie_word_embeddings", false);
  const bool has_head = source.weights.Has("lm_head.weight");
  const bool only_head = tied && has_head && !source.weights.Has(embedding + ".weight");
  embedding_ = table(only_head ? "lm_head" : embedding);
  head_ = {.norm = source.Norm(root + ".norm", source.hidden_size),
           .weight = only_head || (tied && !has_head) ? embedding_ : table("lm_head")};
}

void Model::Forward(const Pass& pass, const ModelInput& input) const {
  const Arena::Scope whole_pass(pass.workspace);
  Activations residual = pass.Temporary(pass.batch.num_tokens, embedding_.cols, FloatType::kF32);
  pass.Run(EmbedOp{embedding_, input.tokens, input.latest_tokens, residual});
  for (const std::unique_ptr<Layer>& layer : layers_) {
    const Arena::Scope one_layer(pass.workspace);
    layer->Forward(pass, residual);
  }
  if (input.logits.rows == 0) return;

  const Activations wanted = pass.Temporary(input.logits.rows, residual.cols, FloatType::kF32);
  if (wanted.rows < residual.rows) {
    pass.Run(GatherOp{residual, input.logit_rows, wanted});
    residual = wanted;
  }
  pass.Linear(head_, residual, input.logits);
}

}  // namespace sluice
