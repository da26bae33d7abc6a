#include "rank/rank.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "engine/engine.h"
#include "rank/follower.h"
#include "rank/leader.h"
#include "rank/rank_loop.h"

namespace sluice {

void RunRank(const proto::WorkerLaunch& launch, SupervisorLink& supervisor) {
  const auto load = [&](Peers* peers) {
    return LoadEngine(launch.model_directory(), launch.engine(), peers,
                      [&](const std::string& stage, uint64_t done, uint64_t total) {
                        supervisor.ReportProgress(stage, done, total);
                      });
  };
  if (launch.index() > 0) {
    Follower follower(launch);
    const std::unique_ptr<Engine> engine = load(&follower);
    follower.ReportDone(*engine);
    supervisor.ReportReady();
    while (true) follower.Turn(*engine, supervisor);
  }

  std::optional<Followers> followers;
  if (launch.engine().parallel().size() > 1) followers.emplace(launch);
  std::unique_ptr<Engine> engine = load(followers ? &*followers : nullptr);
  if (followers) engine = std::make_unique<LeadingEngine>(std::move(engine), *followers);
  RankLoop loop(launch, *engine, supervisor);
  proto::Ready ready;
  *ready.mutable_limits() = engine->limits();
  supervisor.ReportReady(ready);
  while (true) loop.Turn();
}

}  // namespace sluice
