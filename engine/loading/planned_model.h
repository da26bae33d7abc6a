#pragma once

#include <filesystem>
#include <memory>

#include "engine/engine.h"
#include "engine/memory/memory_plan.h"
#include "engine/models/families.h"
#include "engine/step/step_runner.h"

namespace sluice {

// What stands in for parts of this machine, for a plan that is never loaded.
struct AssumedMachine {
  std::unique_ptr<Backend> device;
  std::optional<MemoryInfo> host;
  bool links = false;  // The ranks are threads of one process, and are not connected.
};

// A model whose files have been checked and whose memory has been planned. No weight has been read.
class PlannedModel {
 public:
  // Throws an Error for any fault in the files, and if the model does not fit. `peers`
  // is null for a lone rank.
  PlannedModel(const std::filesystem::path& directory, const proto::EngineOptions& options,
               Peers* peers = nullptr, AssumedMachine assumed = {});

  const MemoryPlan& plan() const { return chosen_.plan; }
  // Whether it is the first of the ranks that have this plan.
  bool leads_stage() const { return shard_.rank == 0; }
  Backend& backend() const { return *backend_; }

  std::unique_ptr<StepRunner> Load(const ProgressCallback& progress) &&;

 private:
  enum class TowerPlace : uint8_t { kNowhere, kDevice, kHost };

  struct Attempt {
    Offload offload;
    bool with_mtp;
    MemoryPlan plan;
    size_t host_weight_bytes;
    bool has_experts;  // In any stage.
    PipelineStage stage;
    // Of the stages' expert caches together.
    int num_experts = 0;
    int start_slots = 0;
    std::vector<std::string> warnings;
  };

  // What rank 0 knows of the whole model, so as to divide its layers.
  struct Survey {
    std::vector<LayerMark> marks;
    std::vector<size_t> budgets;  // By stage.
    size_t workspace_bytes = 0;
    size_t context = 0;
  };

  // In planned_ranks.cc.
  void ExpectAlikeRanks() const;
  // Empty if the ranks of one stage can divide it so.
  std::string ObstacleTo(const Shard& shard) const;
  // Why an automatic layout is a pipeline. Empty if it is not.
  std::string ReasonForPipeline() const;
  void ChooseLayout(Peers* peers);
  void RefuseIndivisible() const;
  void Connect(Peers& peers);
  void SurveyLayers();
  // Of all but the stage's layers.
  Footprint EndsOf(int stage, Offload offload, bool with_mtp) const;
  PipelineStage DivideLayers(Offload offload, bool with_mtp) const;
  void ListRanks();
  // A sentence to follow another, or nothing if the machine has none.
  std::string SuggestOtherGpus() const;

  static bool IsWorthItsMemory(const Attempt& drafting, const Attempt& plain);
  // Whether the device's memory is not simply the host's.
  bool HasHost() const;
  DeviceFacts DescribeDevice() const;
  ModelSource SourceOf(WeightLoader& weights, Offload offload, Shard shard, bool with_mtp = false,
                       PipelineStage stage = {}) const;
  std::unique_ptr<Model> Build(ModelSource& source) const;
  // After a build of the whole model.
  void RefuseWhatIsUnread(const WeightLoader& weights) const;
  std::optional<Arena> HostArena(Offload offload, std::byte* memory) const;
  Attempt Try(Offload offload, bool with_mtp) const;
  Attempt ChooseOffload(bool with_mtp) const;
  Attempt ChooseAttempt() const;
  // If the model is in GGUF, and has one.
  void AddMtpFile();
  // Plans `chosen_` again with the vision tower, if that is wanted, or says why it is not.
  void AddTower();
  // For a GGUF model. Throws an Error, also if there is no `file`.
  void OpenTowerFile(const std::optional<std::filesystem::path>& file);
  const Checkpoint& tower_files() const { return tower_file_ ? *tower_file_ : *checkpoint_; }
  // The first plan with it that costs text nothing, or else the most frugal. Its place is left set.
  Attempt TryWithTower();
  // These are null if there is none. On the device, it lies at `place`.
  std::shared_ptr<Tower> MeasureTower() const;
  std::shared_ptr<Tower> LoadTower(std::byte* place) const;
  // After the experts, which have the first claim if the system has a quota.
  void PinTower(Tower* tower) const;
  void Plan();
  // Null if the plan does not. If the system refuses, it plans again.
  Buffer PinEmbedding();

  proto::EngineOptions options_;
  Shard shard_;  // Within its stage.
  Agreement agreement_;
  Config config_;
  ModelBuilder* build_;
  std::unique_ptr<Checkpoint> checkpoint_;
  std::unique_ptr<Backend> backend_;
  std::optional<MemoryInfo> assumed_host_;
  std::unique_ptr<Collectives> ranks_;
  std::unique_ptr<Collectives> pipeline_;
  std::vector<CacheKind> cache_kinds_;  // Of the whole model, if it has several stages.
  Survey survey_;
  KvType kv_type_;
  TextModel text_;
  bool pins_embedding_;
  std::filesystem::path directory_;
  TextModel tower_text_ = text_;  // A GGUF model's tower has a config and a file of its own.
  std::unique_ptr<Checkpoint> tower_file_;
  TowerPlace tower_place_ = TowerPlace::kNowhere;  // In the models that are built.
  Attempt chosen_;
};

}  // namespace sluice
