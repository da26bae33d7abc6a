#include "engine/models/hyper_mtp.h"

#include "engine/models/mtp.h"

namespace sluice {
namespace {

constexpr int kStreams = HyperConnectionOp::kStreams;

Linear LoadProjection(ModelSource& source, const HyperMtpOptions& options, const char* module,
                      const char* norm) {
  return Linear::Input(source, {{options.prefix + module, source.hidden_size}},
                       options.norms.Load(source, options.prefix + norm));
}

// A row for each stream of each token.
Activations Apart(Activations streams) {
  return {streams.data, streams.type, streams.rows * kStreams, streams.cols / kStreams};
}

}  // namespace

HyperMtp::HyperMtp(ModelSource& source, const Model& model, const HyperMtpOptions& options)
    : of_embedding_(LoadProjection(source, options, "e_proj", "enorm")),
      of_stream_(LoadProjection(source, options, "h_proj", "hnorm")),
      layers_(
          model.vocabulary().ForDrafts(source, options.norms.Load(source, options.prefix + "norm")),
          model.context_length(), options.merge, /*ends_in_streams=*/true),
      latest_rows_(source.caches.Claim(CacheKind::OfKeys(0),
                                       sizeof(float) * kStreams * source.hidden_size)) {
  BuildResident(source,
                [&](ModelSource& from) { attention_ = &options.add_layers(layers_, from); });
}

Activations HyperMtp::Shift(const Pass& pass, Activations rows) const {
  const ShiftOp shift{
      .batch = pass.batches[latest_rows_.group],
      .input = rows,
      .states = pass.caches.At<float>(latest_rows_),
      .output = pass.Temporary(pass.num_tokens(), kStreams * of_stream_.cols(), FloatType::kF32)};
  pass.Emit(shift);
  return shift.output;
}

Activations HyperMtp::ProjectStreams(const Pass& pass, Activations rows) const {
  const Activations streams = pass.Temporary(rows.rows, rows.cols, FloatType::kF32);
  Pass unrounded = pass;
  unrounded.fp8_rows = {};
  of_stream_.Forward(unrounded, Apart(rows), Apart(streams));
  return streams;
}

Activations HyperMtp::ProjectEmbedding(const Pass& pass, const ModelInput& input) const {
  const Activations added =
      pass.Temporary(pass.num_tokens(), of_embedding_.rows(), FloatType::kF32);
  const Arena::Scope scope(pass.workspace);
  of_embedding_.Forward(pass, layers_.vocabulary().Embed(pass, input), added);
  return added;
}

void HyperMtp::Follow(const Pass& pass, const ModelInput& input, Activations rows) const {
  const Activations streams = ProjectStreams(pass, Shift(pass, rows));
  attention_->WriteCache(pass, layers_.FirstInput(pass, streams, ProjectEmbedding(pass, input)));
}

Activations HyperMtp::Recall(const Pass& pass) const { return Shift(pass, {}); }

void HyperMtp::Draft(const Pass& pass, const ModelInput& input, Activations rows, bool more) const {
  const Activations streams = ProjectStreams(pass, rows);
  layers_.Advance(pass, streams, ProjectEmbedding(pass, input));
  if (more) pass.Emit(CopyOp{streams, rows});
  layers_.vocabulary().ComputeLogits(pass, layers_.ForHead(pass, streams), input);
}

}  // namespace sluice
