#include <glog/logging.h>

#include "engine/engine.h"
#include "engine/models/families.h"
#include "engine/step_runner.h"
#include "kernels/open_backend.h"

namespace sluice {
namespace {

void WarnOfUnusedTensors(const WeightLoader& weights) {
  std::vector<std::string> unused = weights.UnusedTensors();
  // Old checkpoints store the rope's frequencies, which follow from the config.
  std::erase_if(unused, [](const std::string& name) { return name.ends_with(".inv_freq"); });
  LOG_IF(WARNING, !unused.empty()) << "config.json has no use for " << unused.size()
                                   << " of the checkpoint's tensors, such as " << unused.front();
}

}  // namespace

std::unique_ptr<Engine> LoadEngine(const std::filesystem::path& model_directory,
                                   const proto::EngineOptions& options,
                                   const ProgressCallback& progress) {
  progress("checking the model", 0, 0);
  const Config config = Config::Read(model_directory / "config.json");
  ModelBuilder* const build = FindFamily(config);
  const Checkpoint checkpoint(model_directory);
  std::unique_ptr<Backend> backend =
      OpenBackend({.device = options.device(),
                   .gpu = static_cast<int>(options.gpu()),
                   .cpu_threads = static_cast<int>(options.cpu_threads())});

  // The model is built twice: without memory, to check and measure it, and then in place.
  WeightLoader measured(checkpoint, *backend, Arena());
  ModelSource outline{config, measured, config.Size("hidden_size")};
  MemoryPlan plan = PlanMemory(build(outline), outline, *backend, options);
  WarnOfUnusedTensors(measured);
  LOG(INFO) << plan.Describe();

  Buffer memory = backend->Allocate(plan.weight_bytes);
  WeightLoader weights(checkpoint, *backend, Arena(memory.get()));
  ModelSource source{config, weights, outline.hidden_size};
  Model model = build(source);
  weights.Load([&](uint64_t done, uint64_t total) { progress("loading weights", done, total); });

  progress("warming up", 0, 0);
  auto runner = std::make_unique<StepRunner>(
      LoadedModel{std::move(backend), std::move(memory), std::move(model), std::move(plan)});
  runner->WarmUp();
  return runner;
}

}  // namespace sluice
