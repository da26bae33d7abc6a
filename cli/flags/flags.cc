#include "cli/flags/flags.h"

#include "cli/flags/default_flags.h"
#include "cli/flags/flag_layout.h"
#include "cli/hub/locate_model.h"
#include "kernels/open_backend.h"
#include "supervisor/processes/ranks.h"
#include "supervisor/status/progress_display.h"

namespace sluice {
namespace {

proto::MoeStrategy ToMoeStrategy(std::string_view name) {
  if (name == "fused") return proto::MOE_FUSED;
  if (name == "offload") return proto::MOE_OFFLOAD;
  if (name == "cpu") return proto::MOE_CPU;
  return name == "hybrid" ? proto::MOE_HYBRID : proto::MOE_AUTO;
}

proto::SpeculationMode ToSpeculationMode(std::string_view name) {
  if (name == "off") return proto::SPECULATION_OFF;
  if (name == "mtp") return proto::SPECULATION_MTP;
  return name == "lookup" ? proto::SPECULATION_LOOKUP : proto::SPECULATION_AUTO;
}

proto::ParallelOptions ToParallelOptions(const EngineFlags& engine) {
  const ParallelFlags& flags = engine.parallel;
  proto::ParallelOptions options;
  options.set_size(flags.size);
  options.set_stages(flags.stages);
  options.set_automatic(flags.automatic);
  options.set_expert_parallel(flags.expert_parallel);
  for (const double share : flags.tensor_split) options.add_layer_shares(share);
  if (const std::vector<uint64_t>& sizes = engine.gpu_memory; sizes.size() > 1)
    options.mutable_gpu_memories()->Add(sizes.begin(), sizes.end());
  if (flags.sum_dtype != "auto") options.set_bf16_sums(flags.sum_dtype == "bf16");
  return options;
}

DownloadProgress ToDownloadProgress(std::function<void(const proto::Progress&)> report) {
  return [report = std::move(report)](const std::string& stage, uint64_t done, uint64_t total) {
    proto::Progress progress;
    progress.set_stage(stage);
    progress.set_done(done);
    progress.set_total(total);
    report(progress);
  };
}

}  // namespace

proto::EngineOptions ToEngineOptions(const EngineFlags& flags, const ModelFlags& model) {
  proto::EngineOptions options;
  options.set_dummy_weights(model.dummy_weights);
  options.set_device(flags.device.kind);
  *options.mutable_parallel() = ToParallelOptions(flags);
  options.set_cpu_threads(flags.device.cpu_threads);
  options.set_memory_ratio(flags.memory_ratio);
  options.set_max_running_requests(flags.max_running_requests);
  options.set_max_prefill_length(flags.max_prefill_length);
  options.set_max_model_len(flags.max_model_len);
  options.set_kv_cache_tokens(flags.kv_cache_tokens);
  options.set_fp8_kv_cache(flags.fp8_kv_cache);
  options.set_bf16_activations(flags.activation_dtype == "bf16");
  options.set_enforce_eager(flags.enforce_eager);
  options.set_speculation(ToSpeculationMode(flags.speculation));
  options.set_draft_tokens(flags.draft_tokens);
  options.set_state_cache_size(flags.state_cache_size);
  options.set_moe_strategy(ToMoeStrategy(flags.moe_strategy));
  if (flags.moe_cache_rate) options.set_moe_cache_rate(*flags.moe_cache_rate);
  if (flags.moe_cache_size) options.set_moe_cache_size(*flags.moe_cache_size);
  options.set_moe_cpu_threads(flags.moe_cpu_threads);
  if (!flags.gpu_memory.empty()) options.set_gpu_memory(flags.gpu_memory.front());
  if (flags.host_memory) options.set_host_memory(*flags.host_memory);
  if (flags.pinned_memory) options.set_pinned_memory(*flags.pinned_memory);
  options.set_config_overrides_json(flags.config_overrides);
  if (flags.host_cache) options.set_host_cache(*flags.host_cache);
  if (flags.text_model_only || flags.enable_vision) options.set_vision(!flags.text_model_only);
  options.set_max_image_tokens(flags.max_image_tokens);
  options.set_tower_file(flags.tower_file);
  return OptionsOfRank(options, flags.device.gpus, 0);
}

ServeCommand WithEveryGpu(ServeCommand command, size_t assumed) {
  if (EngineFlags& engine = command.engine; engine.parallel.takes_every_gpu) {
    const std::optional<NvidiaDriver> driver =
        assumed == 0 && engine.device.kind != "cpu" ? FindNvidiaDriver() : std::nullopt;
    TakeGpus(engine, driver ? driver->gpus.size() : assumed);
  }
  return command;
}

Trial ToTrial(const ServeCommand& command) {
  Trial trial{.engine = ToEngineOptions(command.engine, command.model),
              .tokenizer = ToTokenizerOptions(command.defaults)};
  trial.tokenizer.set_tool_call_parser(command.tool_call_parser);
  trial.tokenizer.set_reasoning_parser(command.reasoning_parser);
  proto::ImageOptions& images = *trial.tokenizer.mutable_images();
  for (const std::string& host : command.images.hosts) images.add_hosts(host);
  images.set_folder(command.images.folder);
  images.set_max_images(command.images.max_images);
  return trial;
}

ModelNeeds NeedsOf(const ModelFlags& flags) {
  return flags.dummy_weights ? ModelNeeds::kNoWeights : ModelNeeds::kEverything;
}

std::filesystem::path FetchModel(const ModelFlags& flags, const Trial& trial,
                                 const std::function<void(const proto::Progress&)>& report,
                                 const std::stop_token& stop) {
  return LocateModel(flags.model, flags.revision, NeedsOf(flags), ToDownloadProgress(report),
                     ChecksOf(trial, stop), stop);
}

std::filesystem::path FetchModelShowingProgress(const ModelFlags& flags, const Trial& trial) {
  ProgressDisplay display;
  return FetchModel(flags, trial, std::bind_front(&ProgressDisplay::Show, &display), {});
}

ModelPreview PreviewModelShowingProgress(const ModelFlags& flags, const Trial& trial,
                                         const std::filesystem::path& scratch) {
  ProgressDisplay display;
  return PreviewModel(flags.model, flags.revision, NeedsOf(flags),
                      ToDownloadProgress(std::bind_front(&ProgressDisplay::Show, &display)),
                      ChecksOf(trial, {}), scratch);
}

}  // namespace sluice
