#include "scheduler/rank/rank.h"

#include <cstdint>
#include <memory>
#include <string>

#include "engine/engine.h"
#include "scheduler/rank/rank_loop.h"

namespace sluice {

void RunRank(const proto::WorkerLaunch& launch, SupervisorLink& supervisor) {
  const std::unique_ptr<Engine> engine =
      LoadEngine(launch.model_directory(), launch.engine(),
                 [&](const std::string& stage, uint64_t done, uint64_t total) {
                   supervisor.ReportProgress(stage, done, total);
                 });
  RankLoop loop(launch, *engine, supervisor);
  proto::Ready ready;
  *ready.mutable_limits() = engine->limits();
  supervisor.ReportReady(ready);
  while (true) loop.Turn();
}

}  // namespace sluice
