#include "engine/planned_model.h"

#include <glog/logging.h>

#include "common/error.h"
#include "kernels/open_backend.h"

namespace sluice {
namespace {

// Whether a tensor is one that checkpoints often have and that a text model can do without.
bool IsSpare(std::string_view name) {
  // The rope's frequencies follow from the config, and we choose the scales of activations
  // ourselves.
  for (const char* end :
       {".inv_freq", ".input_scale", ".input_global_scale", ".k_scale", ".v_scale"}) {
    if (name.ends_with(end)) return true;
  }
  for (const char* start : {"mtp.", "model.visual.", "visual.", "vision_tower."}) {
    if (name.starts_with(start)) return true;
  }
  return false;
}

void WarnOfSurprises(const WeightLoader& weights) {
  const std::vector<std::string> unused = weights.UnusedTensors(IsSpare);
  LOG_IF(WARNING, !unused.empty()) << "config.json has no use for " << unused.size()
                                   << " of the checkpoint's tensors, such as " << unused.front();
  LOG_IF(WARNING, weights.unpacked_bytes() > 0)
      << FormatBytes(weights.unpacked_bytes())
      << " of weights are kept as BF16, as their sizes or their mix of formats do not suit the "
         "quantised kernels";
}

}  // namespace

// The model is built twice: here without memory, to check and measure it, and then in place.
PlannedModel::PlannedModel(const std::filesystem::path& directory,
                           const proto::EngineOptions& options)
    : config_(Config::Read(directory / "config.json")),
      build_(FindFamily(config_)),
      checkpoint_(directory),
      backend_(OpenBackend({.device = options.device(),
                            .gpu = static_cast<int>(options.gpu()),
                            .cpu_threads = static_cast<int>(options.cpu_threads())})),
      kv_type_(options.fp8_kv_cache() ? KvType::kE4M3 : KvType::kBF16) {
  WeightLoader weights(checkpoint_, *backend_, Arena());
  ModelSource source(config_, weights, kv_type_);
  const Model model = build_(source);
  WarnOfSurprises(weights);
  plan_ = PlanMemory(model, source, *backend_, options);
}

std::unique_ptr<StepRunner> PlannedModel::Load(const ProgressCallback& progress) && {
  Buffer memory = backend_->Allocate(plan_.weight_bytes);
  WeightLoader weights(checkpoint_, *backend_, Arena(memory.get()));
  ModelSource source(config_, weights, kv_type_);
  Model model = build_(source);
  RunTransfers(weights.transfers(), *backend_,
               [&](uint64_t done, uint64_t total) { progress("loading weights", done, total); });

  progress("warming up", 0, 0);
  auto runner = std::make_unique<StepRunner>(
      LoadedModel{std::move(backend_), std::move(memory), std::move(model), std::move(plan_)});
  runner->WarmUp();
  return runner;
}

std::unique_ptr<Engine> LoadEngine(const std::filesystem::path& model_directory,
                                   const proto::EngineOptions& options,
                                   const ProgressCallback& progress) {
  progress("checking the model", 0, 0);
  PlannedModel planned(model_directory, options);
  LOG(INFO) << planned.plan().Describe();
  return std::move(planned).Load(progress);
}

}  // namespace sluice
