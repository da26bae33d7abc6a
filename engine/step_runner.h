#pragma once

#include <memory>
#include <vector>

#include "engine/engine.h"
#include "engine/memory_plan.h"
#include "engine/step_buffers.h"

namespace sluice {

// A model whose weights are on the device.
struct LoadedModel {
  std::unique_ptr<Backend> backend;
  Buffer weights;
  Model model;
  MemoryPlan plan;
};

// The engine. It copies each plan to the device and queues its ops, without waiting for either.
class StepRunner : public Engine {
 public:
  explicit StepRunner(LoadedModel loaded);

  // Records the decode steps, and runs a prefill so that no request pays for loading its code.
  void WarmUp();

  Backend& backend() const { return *loaded_.backend; }
  // Like Launch, but hands every op to `execute`, and neither pads nor replays.
  void LaunchThrough(const proto::StepPlan& plan, const StepBuffers::Execute& execute);

  const proto::ModelLimits& limits() const override { return loaded_.plan.limits; }
  void Launch(const proto::StepPlan& plan) override;
  bool OldestFinished() override;
  proto::StepResult Collect() override;

 private:
  // The host's side of one step in flight.
  struct Flight {
    Buffer staging;
    StepArrays arrays;
    std::unique_ptr<Fence> finished;
    StepCounts counts;
    uint64_t number = 0;
  };

  Flight& oldest() { return flights_[collected_ % flights_.size()]; }
  void SetUpSlot(uint32_t slot, const proto::SlotSetup& setup);
  Flight& Begin(const proto::StepPlan& plan);
  void Upload(const Flight& flight);
  void Finish(const Flight& flight, const StepBuffers::Execute& execute);

  LoadedModel loaded_;
  SpareBlocks spare_;
  Buffer kv_memory_;
  Buffer state_memory_;
  Buffer step_memory_;
  StepBuffers buffers_;
  std::vector<int> buckets_;  // The sizes to which decode steps are padded. None on the CPU.
  std::vector<SlotSampling> slots_;
  std::vector<Flight> flights_;
  uint64_t launched_ = 0;
  uint64_t collected_ = 0;
};

}  // namespace sluice
