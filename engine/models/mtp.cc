#include "engine/models/mtp.h"

namespace sluice {
namespace {

// Every rank has all of it.
Linear HalfOfProjection(ModelSource& source, const MtpOptions& options, const std::string& norm,
                        int half) {
  const int hidden = source.hidden_size;
  return {
      source.weights.Matrices({{options.projection, hidden}}, {2 * hidden, half * hidden, hidden}),
      {.norm = options.norms.Load(source, norm),
       .result = half == 0 ? LinearOp::Result::kStore : LinearOp::Result::kAdd}};
}

}  // namespace

void BuildResident(ModelSource& source, const std::function<void(ModelSource&)>& build) {
  if (source.offload != Offload::kNothing) source.weights.NarrowTheRest();
  ModelSource resident{source.weights,           source.hidden_size, source.kv_type,
                       source.delta_log_entries, Offload::kNothing,  source.shard};
  std::swap(resident.caches, source.caches);
  build(resident);
  std::swap(resident.caches, source.caches);
}

Mtp::Mtp(ModelSource& source, const Model& model, const MtpOptions& options)
    : models_norm_(model.vocabulary().final_norm()),
      of_embedding_(HalfOfProjection(source, options, options.embedding_norm, 0)),
      of_rows_(HalfOfProjection(source, options, options.hidden_norm, 1)),
      layers_(source,
              model.vocabulary().ForDrafts(source, options.norms.Load(source, options.final_norm)),
              model.context_length()),
      latest_rows_(source.caches.Claim(CacheKind::OfKeys(0), sizeof(float) * source.hidden_size)) {
  BuildResident(source,
                [&](ModelSource& from) { attention_ = &options.add_layers(layers_, from); });
}

Activations Mtp::Shift(const Pass& pass, Activations rows) const {
  const ShiftOp shift{
      .batch = pass.batches[latest_rows_.group],
      .input = rows,
      .norm = models_norm_,
      .states = pass.caches.At<float>(latest_rows_),
      .output = pass.Temporary(pass.num_tokens(), of_rows_.cols(), FloatType::kF32)};
  pass.Emit(shift);
  return shift.output;
}

Activations Mtp::Project(const Pass& pass, const ModelInput& input, Activations normed_rows) const {
  const Activations sum = pass.Temporary(pass.num_tokens(), of_rows_.rows(), FloatType::kF32);
  const Arena::Scope scope(pass.workspace);
  of_embedding_.Forward(pass, layers_.vocabulary().Embed(pass, input), sum);
  of_rows_.Forward(pass, normed_rows, sum);
  return sum;
}

void Mtp::Follow(const Pass& pass, const ModelInput& input, Activations rows) const {
  attention_->WriteCache(pass, Project(pass, input, Shift(pass, rows)));
}

Activations Mtp::Recall(const Pass& pass) const { return Shift(pass, {}); }

void Mtp::Draft(const Pass& pass, const ModelInput& input, Activations rows, bool more) const {
  const Activations result = layers_.Forward(pass, Project(pass, input, rows));
  if (more) pass.Emit(NormOp{result, layers_.vocabulary().final_norm(), rows});
  layers_.vocabulary().ComputeLogits(pass, result, input);
}

}  // namespace sluice
