#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/expert_cache/expert_plan.h"
#include "engine/memory/cache_layout.h"
#include "engine/parallel/agreement.h"
#include "engine/parallel/shard.h"
#include "kernels/backend.h"
#include "proto/control.pb.h"

namespace sluice {

// What a rank's device and host have to give.
struct DeviceFacts {
  std::string name;
  bool is_host = false;
  MemoryInfo memory;
  size_t least_chunk_bytes = 0;
  size_t available_on_host = 0;
};

// What a rank's part of a model takes.
struct ModelCosts {
  // Those that are left to an expert cache.
  struct Experts {
    std::vector<size_t> record_bytes;  // By layer.
    int per_layer = 0;
    int top_k = 0;
    size_t table_bytes = 0;
  };

  int vocab_size = 0;
  int context_length = 0;
  size_t weight_bytes = 0;
  size_t host_weight_bytes = 0;
  std::vector<CacheLayout> caches;
  std::optional<Experts> experts;
  bool has_mtp = false;
  // Of any step of up to so many tokens. It has a tile if the limits allow one.
  std::function<size_t(const proto::ModelLimits&, int tokens)> workspace_bytes;
  std::optional<proto::Vision> vision;  // Of its tower, without the sizes.
  PipelineStage stage;
};

// How the device's memory is divided, and the limits that follow.
struct MemoryPlan {
  // One line for the log.
  std::string Describe() const;
  size_t all_cache_bytes() const;

  size_t budget_bytes = 0;
  std::string budget_flag;  // What set it, such as "--memory-ratio 0.9".
  size_t weight_bytes = 0;
  // The rest are at their largest. With an expert cache, they are lent to it when they are less.
  size_t step_bytes = 0;
  std::vector<size_t> cache_bytes;  // By group, of its StartingBlocks.
  proto::ModelLimits limits;
  std::vector<CacheLayout> layouts;

  size_t host_cache_bytes = 0;

  std::optional<ExpertPlan> experts;
  size_t pool_bytes = 0;             // What the workspace, the caches and the slots share.
  size_t least_step_bytes = 0;       // The workspace that is never lent.
  size_t workspace_chunk_bytes = 0;  // By which the rest of it changes.

  // If the model does not fit: the numbers, and the flags that would help. Nothing else is valid.
  std::string shortfall;
};

// What one rank may take of its device.
struct Budget {
  size_t bytes = 0;
  std::string flag;  // As MemoryPlan::budget_flag.
};
Budget BudgetOf(const DeviceFacts& device, const proto::EngineOptions& options);

// What the limits follow from, of the stages together.
struct AllStages {
  size_t least_budget = 0;
  bool cache_experts = false;
  bool have_mtp = false;
};
// Without the numbers of blocks, and what follows from those.
proto::ModelLimits ChooseLimits(const ModelCosts& model, const DeviceFacts& device,
                                const proto::EngineOptions& options, const AllStages& all);

// Touches no device. Throws an Error if the flags do not suit the model. The ranks of a stage get
// the same plan, but for the experts in host memory. Stages get the same numbers of blocks.
MemoryPlan PlanMemory(const ModelCosts& model, const DeviceFacts& device,
                      const proto::EngineOptions& options, Agreement agreement);

// For people: "KV cache", "windows" or "recurrent states".
const char* LabelOf(const proto::CacheGroup& group);

}  // namespace sluice
