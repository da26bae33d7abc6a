// How a model is divided among its ranks, and how those are joined.
#include <fmt/format.h>
#include <glog/logging.h>

#include <algorithm>
#include <ranges>

#include "common/error.h"
#include "engine/loading/planned_model.h"
#include "engine/parallel/peer_groups.h"
#include "engine/vision/tower.h"
#include "kernels/open_backend.h"

namespace sluice {
namespace {

constexpr int kMostRanksToSuggest = 64;

// The first send opens its link, which takes memory that the plan must not count on.
void OpenLinks(Backend& backend, Collectives& pipeline, const PipelineStage& stage) {
  const Buffer memory = backend.Allocate(sizeof(float));
  const Activations rows{memory.get(), FloatType::kF32, 1, 1};
  if (!stage.is_first()) backend.Run(ReceiveOp{&pipeline, stage.index - 1, rows}, nullptr);
  if (!stage.is_last()) backend.Run(SendOp{&pipeline, stage.index + 1, rows}, nullptr);
  backend.Drain();
}

}  // namespace

void PlannedModel::ExpectAlikeRanks() const {
  agreement_.ExpectSame(backend_->is_host() ? "a CPU" : "a GPU", "kind of device");
  agreement_.ExpectSame(fmt::format("fingerprint {:016x}", checkpoint_->Fingerprint()), "weights");
  agreement_.ExpectSame(fmt::format("fingerprint {:016x}", config_.Fingerprint()), "config.json");
}

std::string PlannedModel::ObstacleTo(const Shard& shard) const {
  try {
    WeightLoader weights(*checkpoint_, *backend_, Arena());
    ModelSource source = SourceOf(weights, Offload::kNothing, shard);
    build_(text_, source);
    return "";
  } catch (const Indivisible& error) {
    return error.what();
  }
}

std::string PlannedModel::ReasonForPipeline() const {
  // Of the largest budget, which tensor parallelism would leave unused.
  constexpr double kMostLost = 0.1;
  const proto::ParallelOptions& parallel = options_.parallel();
  const size_t budget = BudgetOf(DescribeDevice(), options_).bytes;
  const auto least = static_cast<double>(agreement_.Least(budget));
  const auto most = static_cast<double>(agreement_.Most(budget));
  const std::vector<std::string> names = agreement_.TextsByRank(backend_->Describe());
  if (backend_->is_host()) return "they run on the CPU";
  if (parallel.ranks_on_host() < parallel.size()) return "they are on several hosts";
  if (std::ranges::count(names, names.front()) < std::ssize(names)) return "their GPUs differ";
  if (least < (1 - kMostLost) * most) return "their GPUs have unequal memory to give";
  if (parallel.ranks_on_gpu() > 1) return "some share a GPU";
  const auto is_linked = [&](uint32_t gpu) {
    return gpu == options_.gpu() || backend_->HasNvlinkTo(static_cast<int>(gpu));
  };
  if (!std::ranges::all_of(parallel.gpus(), is_linked)) return "NVLink does not join their GPUs";
  const std::string obstacle = ObstacleTo({0, static_cast<int>(parallel.size())});
  return obstacle.empty() ? "" : "they cannot divide its tensors, as " + obstacle;
}

void PlannedModel::ChooseLayout(Peers* peers) {
  proto::ParallelOptions& parallel = *options_.mutable_parallel();
  const uint32_t ranks = std::max(parallel.size(), 1U);
  CHECK(ranks == 1 || peers != nullptr);
  if (parallel.automatic()) {
    const std::string reason = agreement_.FirstText(ReasonForPipeline());
    parallel.set_stages(reason.empty() ? 1 : ranks);
    LOG_IF(INFO, agreement_.rank() == 0)
        << (reason.empty()
                ? fmt::format("The {0} ranks divide every layer, as their GPUs are alike and "
                              "NVLink joins them. --pp-size {0} would make a pipeline",
                              ranks)
                : fmt::format("The {0} ranks make a pipeline, since {1}. --tp-size {0} would "
                              "divide every layer",
                              ranks, reason));
  }
  agreement_ = Agreement(peers, static_cast<int>(std::max(parallel.stages(), 1U)));
  const int size = static_cast<int>(ranks) / agreement_.num_stages();
  shard_ = {agreement_.rank() % size, size, parallel.expert_parallel()};
}

void PlannedModel::RefuseIndivisible() const {
  const std::string cause = ObstacleTo({0, shard_.size, shard_.whole_experts});
  if (cause.empty()) return;
  const auto sizes = [&](bool whole_experts) {
    std::string list = "1";
    for (int size = 2; size <= kMostRanksToSuggest; ++size) {
      if (ObstacleTo({0, size, whole_experts}).empty()) list += fmt::format(", {}", size);
    }
    return list;
  };
  const std::string usual = sizes(false);
  const std::string with_experts = sizes(true);
  throw Error("--tp-size {} does not divide the model: {}. It can be {}{}", shard_.size, cause,
              usual,
              with_experts == usual ? "" : ", or with --enable-expert-parallel " + with_experts);
}

void PlannedModel::Connect(Peers& peers) {
  const auto connect = [&](int size, int stride) -> std::unique_ptr<Collectives> {
    if (size == 1) return nullptr;
    PeerGroup group(peers, size, stride);
    std::unique_ptr<Collectives> ranks = backend_->Connect(group);
    if (!ranks) throw Error("{} cannot be one of several ranks", backend_->Describe());
    return ranks;
  };
  const int stages = agreement_.num_stages();
  ranks_ = connect(shard_.size, 1);
  pipeline_ = connect(stages, shard_.size);
  if (pipeline_) OpenLinks(*backend_, *pipeline_, {peers.rank() / shard_.size, stages});
  agreement_.WaitForAll();  // Ranks that share a device measure what all their links leave of it.
}

// This is also the one build that checks every tensor.
void PlannedModel::SurveyLayers() {
  const DeviceFacts device = DescribeDevice();
  const size_t budget = agreement_.LeastOfStage(BudgetOf(device, options_).bytes);
  for (const Agreement::Numbers& stage : agreement_.ByStage({budget}))
    survey_.budgets.push_back(stage.front());
  Agreement::Numbers kinds;
  agreement_.Together([&] {
    if (agreement_.rank() > 0) return;
    WeightLoader weights(*checkpoint_, *backend_, Arena());
    ModelSource source = SourceOf(weights, Offload::kNothing, shard_);
    const std::unique_ptr<Model> model = Build(source);
    RefuseWhatIsUnread(weights);
    if (source.marks.empty()) throw Error("this model's layers cannot be divided among stages");
    survey_.marks = source.marks;
    survey_.marks.push_back({source.footprint()});
    const proto::ModelLimits limits =
        ChooseLimits({.vocab_size = model->vocabulary().size(),
                      .context_length = model->context_length(),
                      .caches = source.caches.groups()},
                     device, options_, {.least_budget = std::ranges::min(survey_.budgets)});
    survey_.workspace_bytes = Stages::WorkspaceBytes(
        limits, *model, *backend_, static_cast<int>(limits.max_step_tokens()), /*tile_tokens=*/0);
    survey_.context =
        options_.kv_cache_tokens() > 0 ? options_.kv_cache_tokens() : limits.max_model_len();
    for (const CacheLayout& layout : source.caches.groups()) {
      const auto [retention, tokens, window] = layout.kind;
      for (const int number : {static_cast<int>(retention), tokens, window})
        kinds.push_back(number);
    }
  });
  kinds = agreement_.ByRank(kinds).front();
  for (size_t i = 0; i < kinds.size(); i += 3) {
    cache_kinds_.push_back({static_cast<proto::CacheGroup::Retention>(kinds[i]),
                            static_cast<int>(kinds[i + 1]), static_cast<int>(kinds[i + 2])});
  }
}

Footprint PlannedModel::EndsOf(int stage, Offload offload, bool with_mtp) const {
  WeightLoader weights(*checkpoint_, *backend_, Arena(), HostArena(offload, nullptr));
  ModelSource source = SourceOf(weights, offload, shard_, with_mtp,
                                {.index = stage, .count = agreement_.num_stages(), .end_layer = 0});
  Build(source);
  Footprint ends = source.footprint();
  ends.fixed += survey_.workspace_bytes;
  if (source.stage.is_first() && tower_place_ == TowerPlace::kDevice)
    ends.weights += MeasureTower()->weight_bytes();
  return ends;
}

PipelineStage PlannedModel::DivideLayers(Offload offload, bool with_mtp) const {
  const int count = agreement_.num_stages();
  if (count == 1) return {};
  std::vector<size_t> firsts;
  agreement_.Together([&] {
    if (agreement_.rank() > 0) return;
    if (const auto& shares = options_.parallel().layer_shares(); !shares.empty()) {
      firsts = DivideByShares(survey_.marks, std::vector(shares.begin(), shares.end()));
      return;
    }
    std::vector<StageRoom> stages(count);
    for (int i = 0; i < count; ++i) stages[i] = {survey_.budgets[i], EndsOf(i, offload, with_mtp)};
    firsts = DivideByMemory(survey_.marks, stages, survey_.context);
  });
  firsts = agreement_.ByRank(firsts).front();
  const int index = agreement_.rank() / shard_.size;
  return {index, count, static_cast<int>(firsts.at(index)), static_cast<int>(firsts.at(index + 1))};
}

void PlannedModel::ListRanks() {
  proto::RankPart own;
  own.set_device(backend_->Describe());
  own.set_stage(chosen_.stage.index);
  own.set_first_layer(chosen_.stage.first_layer);
  own.set_num_layers(chosen_.stage.end_layer - chosen_.stage.first_layer);
  *own.mutable_memory() = plan().limits.memory();
  for (const CacheLayout& layout : plan().layouts)
    own.add_bytes_per_block(layout.bytes_per_block());
  for (const std::string& part : agreement_.TextsByRank(own.SerializeAsString()))
    CHECK(chosen_.plan.limits.add_ranks()->ParseFromString(part));
}

std::string PlannedModel::SuggestOtherGpus() const {
  if (backend_->is_host() || options_.parallel().size() > 1) return "";
  const std::optional<NvidiaDriver> driver = FindNvidiaDriver();
  if (!driver || driver->gpus.size() < 2) return "";
  return fmt::format(
      ". This machine has {0} GPUs: if the others are free, add `--pp-size {0} --gpu {1}` to the "
      "command, to divide the layers among them",
      driver->gpus.size(), fmt::join(std::views::iota(size_t{0}, driver->gpus.size()), ","));
}

}  // namespace sluice
