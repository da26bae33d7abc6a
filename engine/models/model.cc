#include "engine/models/model.h"

namespace sluice {

Model::Model(ModelSource& source, int context_length) : context_length_(context_length) {
  WeightLoader& weights = source.weights;
  const auto has = [&](const std::string& module) {
    return weights.checkpoint().Find(module + ".weight") != nullptr ||
           weights.checkpoint().Find(module + ".weight_packed") != nullptr;
  };
  const int vocab_size = source.config.Size("vocab_size");
  const std::string embedding = source.root + ".embed_tokens";
  const std::string head = has("language_model.lm_head") ? "language_model.lm_head" : "lm_head";
  // A tied checkpoint stores either tensor. If it stores both they may differ, so both are used.
  const bool shared = source.tied_embeddings && has(head) != has(embedding);
  embedding_ = weights.PlainMatrix({shared && has(head) ? head : embedding, vocab_size},
                                   source.hidden_size, /*sparse=*/!shared);
  head_ = {
      .norm = source.Norm(source.root + ".norm"),
      .weight = shared ? embedding_ : weights.Matrix({{head, vocab_size}}, source.hidden_size)};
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
