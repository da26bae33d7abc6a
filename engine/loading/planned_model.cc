#include "engine/loading/planned_model.h"

#include <glog/logging.h>

#include "common/error.h"
#include "common/gguf_names.h"
#include "common/gguf_sidecars.h"
#include "common/parallel.h"
#include "engine/vision/tower.h"
#include "kernels/host.h"
#include "kernels/open_backend.h"
#include "model_files/unused_tensors.h"

namespace sluice {
namespace {

std::vector<std::string> WarningsAbout(const WeightLoader& weights, const MemoryPlan& plan) {
  std::vector<std::string> warnings;
  if (weights.unpacked_bytes() > 0) {
    warnings.push_back(
        fmt::format("{} of weights are kept as BF16, as their sizes, their order or their mix of "
                    "formats do not suit the quantised kernels",
                    FormatBytes(weights.unpacked_bytes())));
  }
  if (const auto& experts = plan.experts;
      experts && !experts->DeviceHoldsAllBut(experts->on_host)) {
    warnings.push_back(fmt::format(
        "the experts take {}, but host memory has room for {}: the device keeps as many of the "
        "others as it can, and the rest are read from the checkpoint when they are needed, which "
        "is slow",
        FormatBytes(experts->records.BytesOfFirst(experts->num_experts)),
        FormatBytes(experts->host_bytes())));
  }
  return warnings;
}

proto::ExpertReport ReportResident(const ExpertCatalogue& catalogue) {
  proto::ExpertReport report;
  report.set_strategy(proto::MOE_FUSED);
  report.set_expert_bytes(RecordLayout(catalogue.record_bytes()).mean());
  report.set_num_experts(catalogue.size());
  report.set_in_file(catalogue.size());
  report.set_slots(catalogue.size());
  report.set_min_slots(catalogue.size());
  report.set_max_slots(catalogue.size());
  return report;
}

// Weights leave the device rather than cut the context below this. Dense ones cost far more speed.
constexpr uint32_t kContextBeforeExperts = 32768;
constexpr uint32_t kContextBeforeMlps = 8192;

// Of a quota of pinned memory, the embedding leaves this much for the experts' mailbox.
constexpr size_t kLeastLeftToPin = size_t{32} << 20;

}  // namespace

PlannedModel::PlannedModel(const std::filesystem::path& directory,
                           const proto::EngineOptions& options, Peers* peers,
                           AssumedMachine assumed)
    : options_(options),
      agreement_(peers),
      config_(Config::OfModel(directory, options.config_overrides_json())),
      build_(FindFamily(config_)),
      checkpoint_(options.dummy_weights()
                      ? std::make_unique<Checkpoint>(std::make_unique<DummyTensors>(config_))
                      : std::make_unique<Checkpoint>(directory, ReadInt4Conventions(config_))),
      backend_(assumed.device ? std::move(assumed.device)
                              : OpenBackend({.device = options.device(),
                                             .gpu = static_cast<int>(options.gpu()),
                                             .cpu_threads = static_cast<int>(options.cpu_threads()),
                                             .ranks_on_host = static_cast<int>(std::max(
                                                 options.parallel().ranks_on_host(), 1U))})),
      assumed_host_(assumed.host),
      kv_type_(options.fp8_kv_cache() ? KvType::kE4M3 : KvType::kBF16),
      text_(config_, *checkpoint_),
      pins_embedding_(!backend_->is_host() && !options.has_pinned_memory()),
      directory_(directory) {
  if (options.dummy_weights() && IsGguf(directory))
    throw Error("--dummy-weight takes a folder with config.json, and not a GGUF file");
  AddMtpFile();
  if (peers != nullptr && !assumed.links) ExpectAlikeRanks();
  ChooseLayout(peers);
  if (shard_.size > 1) RefuseIndivisible();
  if (peers != nullptr && !assumed.links) Connect(*peers);
  if (agreement_.num_stages() > 1) SurveyLayers();
  Plan();
  const bool asks_to_offload = options.moe_strategy() != proto::MOE_AUTO ||
                               options.has_moe_cache_rate() || options.has_moe_cache_size();
  const std::string advice = plan().experts && !asks_to_offload ? SuggestOtherGpus() : "";
  LOG_IF(WARNING, !advice.empty()) << "the model does not fit one GPU" << advice;
}

void PlannedModel::AddMtpFile() {
  if (!IsGguf(directory_) || std::ranges::count(WantedSidecars(options_), Sidecar::kMtp) == 0)
    return;
  const std::optional<std::filesystem::path> file = FindSidecar(Sidecar::kMtp, directory_);
  if (!file) return;
  try {
    checkpoint_->AddMtpFile(*file);
    LOG_IF(INFO, agreement_.rank() == 0) << "the MTP layer is " << file->filename().string();
  } catch (const Error& fault) {
    if (options_.speculation() == proto::SPECULATION_MTP) throw;
    LOG_IF(WARNING, agreement_.rank() == 0) << "the MTP layer is left out: " << fault.what();
  }
}

void PlannedModel::Plan() {
  tower_place_ = TowerPlace::kNowhere;
  chosen_ = ChooseAttempt();
  if (!plan().shortfall.empty()) throw Error("{}{}", plan().shortfall, SuggestOtherGpus());
  AddTower();
  ListRanks();
  for (const std::string& warning : chosen_.warnings) LOG_IF(WARNING, shard_.rank == 0) << warning;
}

bool PlannedModel::HasHost() const {
  return agreement_.Most(!backend_->is_host() || options_.has_gpu_memory() ? 1 : 0) > 0;
}

DeviceFacts PlannedModel::DescribeDevice() const {
  const MemoryInfo host = assumed_host_.value_or(HostMemory());
  return {backend_->Describe(), backend_->is_host(),
          backend_->is_host() && assumed_host_ ? host : backend_->Memory(),
          backend_->least_chunk_bytes(), host.available};
}

ModelSource PlannedModel::SourceOf(WeightLoader& weights, Offload offload, Shard shard,
                                   bool with_mtp, PipelineStage stage) const {
  if (!options_.bf16_activations()) weights.AllowInt8Inputs();
  ModelSource source{
      weights, text_.config.Size("hidden_size"), kv_type_, backend_->delta_log_entries(), offload,
      shard,   with_mtp && stage.is_last(),      stage};
  for (const CacheKind& kind : cache_kinds_) source.caches.Declare(kind);
  return source;
}

std::unique_ptr<Model> PlannedModel::Build(ModelSource& source) const {
  std::unique_ptr<Model> model = build_(text_, source);
  const proto::ParallelOptions& parallel = options_.parallel();
  const bool bf16_sums = parallel.has_bf16_sums() ? parallel.bf16_sums()
                                                  : backend_->activation_type() == FloatType::kBF16;
  model->Place(source.stage, bf16_sums && shard_.size > 1);
  return model;
}

void PlannedModel::RefuseWhatIsUnread(const WeightLoader& weights) const {
  text_.RefuseUnreadKeys();
  text_.config.RefuseUnreadOverrides(options_.config_overrides_json());
  if (shard_.rank == 0) RefuseUnusedTensors(*checkpoint_, weights.used());
}

// The embedding is as large as many experts, and a step reads only a few of its rows.
std::optional<Arena> PlannedModel::HostArena(Offload offload, std::byte* memory) const {
  if (offload == Offload::kNothing || !pins_embedding_) return std::nullopt;
  return memory != nullptr ? Arena(memory) : Arena();
}

// The model is built here without memory, to check and measure it, and later in place.
PlannedModel::Attempt PlannedModel::Try(Offload offload, bool with_mtp) const {
  WeightLoader weights(*checkpoint_, *backend_, Arena(), HostArena(offload, nullptr));
  ModelSource source =
      SourceOf(weights, offload, shard_, with_mtp, DivideLayers(offload, with_mtp));
  std::unique_ptr<Model> model;
  agreement_.Together([&] {
    model = Build(source);
    model->set_tower(MeasureTower());
    if (source.stage.count == 1) RefuseWhatIsUnread(weights);
  });
  Attempt attempt{.offload = offload,
                  .with_mtp = agreement_.Most(model->drafter() != nullptr ? 1 : 0) > 0,
                  .host_weight_bytes = weights.host_bytes(),
                  .has_experts = agreement_.Most(source.experts.size()) > 0,
                  .stage = source.stage};
  attempt.stage.end_layer = std::min(source.stage.end_layer, static_cast<int>(source.marks.size()));
  if (offload != Offload::kNothing && !attempt.has_experts) return attempt;
  ModelCosts costs{.vocab_size = model->vocabulary().size(),
                   .context_length = model->context_length(),
                   .weight_bytes = weights.bytes(),
                   .host_weight_bytes = weights.host_bytes(),
                   .caches = source.caches.groups(),
                   .has_mtp = model->drafter() != nullptr,
                   .workspace_bytes =
                       [&](const proto::ModelLimits& limits, int tokens) {
                         const auto tile = static_cast<int>(limits.vision().max_tile_tokens());
                         return Stages::WorkspaceBytes(limits, *model, *backend_, tokens, tile);
                       },
                   .stage = attempt.stage};
  const Tower* const tower = model->tower();
  if (tower) costs.vision = tower->vision();
  if (tower && source.stage.is_first())
    (tower->on_host() ? costs.host_weight_bytes : costs.weight_bytes) += tower->weight_bytes();
  if (const ExpertCatalogue& experts = source.experts;
      offload != Offload::kNothing && experts.size() > 0)
    costs.experts = {experts.record_bytes(), experts.per_layer, experts.top_k(),
                     ExpertPool::TableBytes(experts)};
  attempt.plan = PlanMemory(costs, DescribeDevice(), options_, agreement_);
  if (!attempt.plan.shortfall.empty()) return attempt;
  attempt.warnings = WarningsAbout(weights, attempt.plan);
  Agreement::Numbers own(2);
  if (const auto& experts = attempt.plan.experts)
    own = {static_cast<size_t>(experts->num_experts), static_cast<size_t>(experts->start_slots)};
  for (const Agreement::Numbers& stage : agreement_.ByStage(own)) {
    attempt.num_experts += static_cast<int>(stage[0]);
    attempt.start_slots += static_cast<int>(stage[1]);
  }
  return attempt;
}

PlannedModel::Attempt PlannedModel::ChooseOffload(bool with_mtp) const {
  const proto::MoeStrategy strategy = options_.moe_strategy();
  const bool caps_slots = options_.has_moe_cache_rate() || options_.has_moe_cache_size();
  if (strategy == proto::MOE_FUSED && caps_slots) {
    throw Error(
        "--moe-strategy fused keeps every expert on the device: leave out {}, or choose another "
        "strategy",
        options_.has_moe_cache_size() ? "--moe-cache-size" : "--moe-cache-rate");
  }
  if (caps_slots || (strategy != proto::MOE_AUTO && strategy != proto::MOE_FUSED)) {
    if (Attempt cached = Try(Offload::kExperts, with_mtp); cached.has_experts) return cached;
  }

  Attempt resident = Try(Offload::kNothing, with_mtp);
  const bool fits = resident.plan.shortfall.empty();
  if (strategy == proto::MOE_FUSED) {
    if (!fits)
      resident.plan.shortfall += ". Without --moe-strategy fused, weights can stay on the host";
    return resident;
  }
  // On the CPU, moving weights gains nothing unless they are experts that can stay in their files.
  if (!HasHost() && (fits || !resident.has_experts)) return resident;
  const proto::ModelLimits& limits = resident.plan.limits;
  const uint32_t wanted =
      options_.max_model_len() > 0
          ? options_.max_model_len()
          : std::min(limits.max_model_len(),
                     resident.has_experts ? kContextBeforeExperts : kContextBeforeMlps);
  if (fits && (options_.kv_cache_tokens() > 0 || limits.max_context() >= wanted)) return resident;

  Attempt cached = Try(resident.has_experts ? Offload::kExperts : Offload::kMlps, with_mtp);
  const bool better =
      cached.plan.shortfall.empty() && cached.plan.limits.max_context() > limits.max_context();
  return cached.has_experts && (!fits || better) ? cached : resident;
}

// Whether the plan with an MTP layer is better than the `plain` one. A round reads offloaded MLPs
// once for all its tokens, but offloaded experts nearly once for each.
bool PlannedModel::IsWorthItsMemory(const Attempt& drafting, const Attempt& plain) {
  constexpr double kLeastShareOfContext = 0.75;
  constexpr double kLeastShareOfExperts = 0.9;
  constexpr double kLeastShareOfMlps = 0.5;
  if (drafting.offload != plain.offload) return false;
  if (drafting.plan.limits.max_context() < kLeastShareOfContext * plain.plan.limits.max_context())
    return false;
  if (plain.offload == Offload::kNothing) return true;
  if (plain.offload == Offload::kExperts)
    return drafting.start_slots >= kLeastShareOfExperts * plain.start_slots;
  const int all = plain.num_experts;
  return all - plain.start_slots >= kLeastShareOfMlps * (all - drafting.start_slots);
}

PlannedModel::Attempt PlannedModel::ChooseAttempt() const {
  const proto::SpeculationMode mode = options_.speculation();
  if (mode == proto::SPECULATION_OFF || mode == proto::SPECULATION_LOOKUP)
    return ChooseOffload(/*with_mtp=*/false);
  std::optional<Attempt> drafting;
  try {
    drafting = ChooseOffload(/*with_mtp=*/true);
  } catch (const Error& fault) {
    if (mode == proto::SPECULATION_MTP) throw;
    Attempt plain = ChooseOffload(/*with_mtp=*/false);  // Throws, if the fault is not the layer's.
    if (agreement_.rank() == 0)
      plain.warnings.push_back(fmt::format("the MTP layer is left out: {}", fault.what()));
    return plain;
  }
  if (mode == proto::SPECULATION_MTP && !drafting->with_mtp)
    throw Error(
        "--speculation mtp needs an MTP layer, and this model has none that Sluice runs: use "
        "lookup or auto");
  const proto::ModelLimits& limits = drafting->plan.limits;
  const bool fits = drafting->plan.shortfall.empty();
  const bool costs_nothing = fits && drafting->offload == Offload::kNothing &&
                             limits.max_context() == limits.max_model_len();
  if (mode == proto::SPECULATION_MTP || !drafting->with_mtp || costs_nothing) return *drafting;

  Attempt plain = ChooseOffload(/*with_mtp=*/false);
  if (fits && (!plain.plan.shortfall.empty() || IsWorthItsMemory(*drafting, plain)))
    return *drafting;
  LOG_IF(INFO, agreement_.rank() == 0 && plain.plan.shortfall.empty())
      << "the MTP layer is left out, as its memory would cost more than it gains: --speculation "
         "mtp keeps it";
  return plain;
}

Buffer PlannedModel::PinEmbedding() {
  const size_t own = chosen_.host_weight_bytes;
  const size_t bytes = agreement_.Most(own);
  if (bytes == 0) return nullptr;
  const Buffer left =
      backend_->TryAllocateStaging(StepRunner::StagingBytes(plan()) + kLeastLeftToPin);
  Buffer memory = left && own > 0 ? backend_->TryAllocateStaging(own) : nullptr;
  if (agreement_.Least(memory || own == 0 ? 1 : 0) == 1) return memory;
  pins_embedding_ = false;
  Plan();
  LOG_IF(WARNING, agreement_.rank() == 0)
      << "the system refuses to pin the embedding's " << FormatBytes(bytes)
      << ", so the device holds it. " << plan().Describe();
  return nullptr;
}

std::unique_ptr<StepRunner> PlannedModel::Load(const ProgressCallback& progress) && {
  CHECK(options_.parallel().size() <= 1 || ranks_ || pipeline_);
  // What cannot do without pinned memory comes first, as the system may have a quota.
  Buffer host_memory = PinEmbedding();
  Buffer staging = backend_->AllocateStaging(StepRunner::StagingBytes(plan()));
  agreement_.WaitForAll();  // They measure the free memory.
  Buffer memory = backend_->Allocate(plan().weight_bytes);
  WeightLoader weights(*checkpoint_, *backend_, Arena(memory.get()),
                       HostArena(chosen_.offload, host_memory.get()));
  ModelSource source = SourceOf(weights, chosen_.offload, shard_, chosen_.with_mtp, chosen_.stage);
  std::unique_ptr<Model> model = Build(source);
  const bool encodes = source.stage.is_first();
  const auto tower = encodes ? LoadTower(memory.get() + weights.bytes()) : MeasureTower();
  model->set_tower(tower);
  RunTransfers(weights.transfers(), *backend_,
               [&](uint64_t done, uint64_t total) { progress("loading weights", done, total); });
  const std::vector<Transfer>& to_host = weights.host_transfers();
  ParallelFor(to_host.size(), [&](size_t i, int /*thread*/) { to_host[i].fill(to_host[i].place); });

  std::unique_ptr<ExpertPool> experts;
  std::optional<proto::ExpertReport> resident;
  if (plan().experts) {
    experts = std::make_unique<ExpertPool>(
        std::move(source.experts), *plan().experts, *backend_, options_,
        plan().limits.max_step_tokens(),
        [&](uint64_t done, uint64_t total) { progress("loading experts", done, total); });
  } else if (source.experts.size() > 0) {
    resident = ReportResident(source.experts);
  }
  if (encodes) PinTower(tower.get());

  progress("warming up", 0, 0);
  auto runner = std::make_unique<StepRunner>(
      LoadedModel{std::move(checkpoint_), std::move(backend_), std::move(ranks_),
                  std::move(pipeline_), shard_.rank == 0 && chosen_.stage.is_last(),
                  std::move(staging), std::move(memory), std::move(host_memory), std::move(model),
                  std::move(chosen_.plan), std::move(experts), std::move(resident)},
      options_);
  agreement_.WaitForAll();
  runner->WarmUp();
  return runner;
}

std::unique_ptr<Engine> LoadEngine(const std::filesystem::path& model_directory,
                                   const proto::EngineOptions& options, Peers* peers,
                                   const ProgressCallback& progress) {
  progress("checking the model", 0, 0);
  PlannedModel planned(model_directory, options, peers);
  LOG_IF(INFO, planned.leads_stage()) << planned.plan().Describe();
  return std::move(planned).Load(progress);
}

}  // namespace sluice
