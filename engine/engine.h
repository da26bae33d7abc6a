#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/step.pb.h"

namespace sluice {

class Peers;

// Runs step plans on one device, in the order given. The engines of several ranks must be given the
// same calls. Only that of the last stage's first rank needs the masks, and has spans in its
// results.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual const proto::ModelLimits& limits() const = 0;
  // Starts a step that keeps within limits(). A GPU runs it behind the steps before it; the CPU
  // finishes it before returning.
  virtual void Launch(const proto::StepPlan& plan) = 0;
  // Those of the masked spans of the latest step, in order. It may wait for the MTP layer.
  virtual std::vector<int32_t> Drafts() = 0;
  // Ends a step with masked spans, of which Launch starts only the forward pass. Until this call,
  // only older steps may be collected, and none launched. `masks` has (vocab_size + 31) / 32 words
  // for each masked span and each of its drafts, in order. Bit i % 32 of word i / 32 allows token
  // i, and one must be set.
  virtual void Sample(std::span<const uint32_t> masks) = 0;
  // Whether Collect would return without waiting.
  virtual bool OldestFinished() = 0;
  // Waits for the oldest step in flight.
  virtual proto::StepResult Collect() = 0;

  // As of the last step collected, or the last resizing. Nothing for a model with no experts.
  virtual std::optional<proto::ExpertReport> experts() const { return std::nullopt; }
  // As in SchedulerLoad.rank_experts.
  virtual std::vector<proto::ExpertReport> experts_by_rank() const { return {}; }
  // Takes effect at once. Nothing brings back the limit from the start.
  virtual void LimitExpertSlots(std::optional<uint32_t> /*slots*/) {}
};

using ProgressCallback =
    std::function<void(const std::string& stage, uint64_t done, uint64_t total)>;

// Checks the checkpoint, plans the memory, loads the weights and warms the device up. `peers` is
// null for a lone rank.
std::unique_ptr<Engine> LoadEngine(const std::filesystem::path& model_directory,
                                   const proto::EngineOptions& options, Peers* peers,
                                   const ProgressCallback& progress);

}  // namespace sluice
