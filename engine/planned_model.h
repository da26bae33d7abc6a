#pragma once

#include <filesystem>
#include <memory>

#include "engine/engine.h"
#include "engine/memory_plan.h"
#include "engine/models/families.h"
#include "engine/step_runner.h"

namespace sluice {

// A model whose files have been checked and whose memory has been planned. No weight has been read.
class PlannedModel {
 public:
  // Throws an Error for any fault in the files, and if the model does not fit.
  PlannedModel(const std::filesystem::path& directory, const proto::EngineOptions& options);

  const MemoryPlan& plan() const { return plan_; }
  Backend& backend() const { return *backend_; }

  std::unique_ptr<StepRunner> Load(const ProgressCallback& progress) &&;

 private:
  Config config_;
  ModelBuilder* build_;
  Checkpoint checkpoint_;
  std::unique_ptr<Backend> backend_;
  KvType kv_type_;
  MemoryPlan plan_;
};

}  // namespace sluice
