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
};

// A model whose files have been checked and whose memory has been planned. No weight has been read.
class PlannedModel {
 public:
  // Throws an Error for any fault in the files, and if the model does not fit. Without
  // peers, it plans rank 0 alone, and if the options have other ranks it cannot be loaded.
  PlannedModel(const std::filesystem::path& directory, const proto::EngineOptions& options,
               Peers* peers = nullptr, AssumedMachine assumed = {});

  const MemoryPlan& plan() const { return chosen_.plan; }
  Backend& backend() const { return *backend_; }

  std::unique_ptr<StepRunner> Load(const ProgressCallback& progress) &&;

 private:
  enum class TowerPlace : uint8_t { kNowhere, kDevice, kHost };

  struct Attempt {
    Offload offload;
    bool with_mtp;
    MemoryPlan plan;
    size_t host_weight_bytes;
    bool has_experts;
    std::vector<std::string> warnings;
  };

  ModelSource SourceOf(WeightLoader& weights, Offload offload, Shard shard,
                       bool with_mtp = false) const;
  std::optional<Arena> HostArena(Offload offload, std::byte* memory) const;
  std::unique_ptr<Collectives> Connect(Peers* peers) const;
  void RefuseIndivisible() const;
  Attempt Try(Offload offload, bool with_mtp) const;
  Attempt ChooseOffload(bool with_mtp) const;
  Attempt ChooseAttempt() const;
  // Plans `chosen_` again with the vision tower, if that is wanted, or says why it is not.
  void AddTower();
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
  Shard shard_;
  Agreement agreement_;
  Config config_;
  ModelBuilder* build_;
  std::unique_ptr<Checkpoint> checkpoint_;
  std::unique_ptr<Backend> backend_;
  std::optional<MemoryInfo> assumed_host_;
  std::unique_ptr<Collectives> ranks_;
  KvType kv_type_;
  TextModel text_;
  bool pins_embedding_;
  std::filesystem::path directory_;
  TowerPlace tower_place_ = TowerPlace::kNowhere;  // In the models that are built.
  Attempt chosen_;
};

}  // namespace sluice
