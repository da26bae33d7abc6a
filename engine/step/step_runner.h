#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "engine/engine.h"
#include "engine/memory/device_pools.h"
#include "engine/memory/host_blocks.h"
#include "engine/memory/memory_plan.h"
#include "engine/step/graph_cache.h"
#include "engine/step/stages.h"

namespace sluice {

// A model whose weights are on the device.
struct LoadedModel {
  std::unique_ptr<Checkpoint> checkpoint;  // Some experts may still be read from it.
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Collectives> ranks;     // Of its stage. Null for a lone one.
  std::unique_ptr<Collectives> pipeline;  // As Pass::stages. Null for a lone stage.
  bool leads;      // Whether it samples, as the last stage's first rank does.
  Buffer staging;  // Of StepRunner::StagingBytes.
  Buffer weights;
  Buffer host_weights;
  std::unique_ptr<Model> model;
  MemoryPlan plan;
  std::unique_ptr<ExpertPool> experts;
  std::optional<proto::ExpertReport> resident_experts;  // If they are among the weights.
};

// The engine. It copies each plan to the device and queues its ops, without waiting for either.
class StepRunner : public Engine {
 public:
  enum class Stage : uint8_t { kReplay, kDrafts, kEncoder, kTarget, kSampler };
  using Execute = std::function<void(Stage, const Program&)>;

  StepRunner(LoadedModel loaded, const proto::EngineOptions& options);

  static size_t StagingBytes(const MemoryPlan& plan);

  // Records the decode steps, and runs a prefill so that no request pays for loading its code.
  void WarmUp();

  Backend& backend() const { return *loaded_.backend; }
  // Like Launch, but hands every stage to `execute`, and neither pads nor replays.
  void LaunchThrough(const proto::StepPlan& plan, const Execute& execute);

  const proto::ModelLimits& limits() const override { return loaded_.plan.limits; }
  void Launch(const proto::StepPlan& plan) override;
  std::vector<int32_t> Drafts() override;
  void Sample(std::span<const uint32_t> masks) override;
  bool OldestFinished() override;
  proto::StepResult Collect() override;
  std::optional<proto::ExpertReport> experts() const override;
  void LimitExpertSlots(std::optional<uint32_t> slots) override { pools_.LimitSlots(slots); }

 private:
  // The host's side of a step in flight.
  struct PendingStep {
    std::byte* staging;
    StepArrays arrays;
    std::byte* experts;  // Their snapshot, after the step.
    std::unique_ptr<Fence> finished;
    StepCounts counts;
    uint64_t number = 0;
  };

  PendingStep& oldest() { return pending_[collected_ % pending_.size()]; }
  PendingStep& latest() { return pending_[(launched_ - 1) % pending_.size()]; }
  size_t WorkspaceBytes(const proto::StepPlan& plan);
  void SetUpSlot(uint32_t slot, const proto::SlotSetup& setup);
  bool UsesGraphs(int tokens) const;
  // Without an `execute`, these run their stages on the back end, as graphs where they can.
  void RunStage(Stage stage, std::array<int, 3> shape, const std::function<Program()>& build,
                const Execute& execute);
  void Replay(const proto::StepPlan& plan, const Execute& execute);
  PendingStep& Begin(const proto::StepPlan& plan, const Execute& execute);
  void Upload(const PendingStep& step, const StepCounts& counts);
  void Encode(const StepCounts& counts, const StepImages& images, const Execute& execute);
  void Draft(const StepCounts& counts, const Execute& execute);
  void FetchDrafts(const PendingStep& step);
  void Finish(const PendingStep& step, const Execute& execute);

  LoadedModel loaded_;
  DevicePools pools_;
  HostBlocks host_blocks_;
  Stages stages_;
  bool rounds_prompts_;
  // By the sizes to which decode steps are padded. Each is compiled when it is first needed.
  std::map<int, std::function<void(int rows)>> decode_graphs_;
  GraphCache round_graphs_;
  std::unique_ptr<Fence> drafted_;
  // By the most tokens of the step, and of a tile.
  std::map<std::pair<int, int>, size_t> workspace_bytes_;
  std::vector<SlotSampling> slots_;
  std::vector<PendingStep> pending_;
  uint64_t launched_ = 0;
  uint64_t collected_ = 0;
};

}  // namespace sluice
