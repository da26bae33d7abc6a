#include "supervisor/processes/ranks.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/platform/network.h"

namespace sluice {

proto::EngineOptions OptionsOfRank(proto::EngineOptions engine, const std::vector<uint32_t>& gpus,
                                   size_t place) {
  engine.set_gpu(gpus[place]);
  proto::ParallelOptions& parallel = *engine.mutable_parallel();
  parallel.mutable_gpus()->Assign(gpus.begin(), gpus.end());
  parallel.set_ranks_on_host(gpus.size());
  parallel.set_ranks_on_gpu(std::ranges::count(gpus, gpus[place]));
  if (!parallel.gpu_memories().empty())
    engine.set_gpu_memory(parallel.gpu_memories(static_cast<int>(place)));
  return engine;
}

std::vector<proto::WorkerLaunch> RankLaunches(const proto::WorkerLaunch& common,
                                              const std::vector<uint32_t>& gpus,
                                              const NodeOptions& nodes) {
  std::vector<proto::WorkerLaunch> launches(gpus.size(), common);
  for (size_t place = 0; place < gpus.size(); ++place) {
    proto::WorkerLaunch& launch = launches[place];
    launch.set_role(proto::ROLE_SCHEDULER);
    launch.set_index(nodes.rank * gpus.size() + place);
    *launch.mutable_engine() = OptionsOfRank(common.engine(), gpus, place);
    proto::RankLinks& links = *launch.mutable_rank_links();
    if (nodes.count == 1) {
      links.set_leader_address(fmt::format("ipc://{}/ranks", common.run_directory()));
    } else {
      links.set_leader_address("tcp://" + HostAndPort(nodes.host, nodes.port + 1));
      links.set_secret(nodes.secret);
    }
  }
  return launches;
}

proto::EngineOptions MergeEngineOptions(const proto::EngineOptions& leader,
                                        const proto::EngineOptions& own) {
  proto::EngineOptions merged = leader;
  merged.set_memory_ratio(own.memory_ratio());
  merged.set_cpu_threads(own.cpu_threads());
  merged.set_moe_cpu_threads(own.moe_cpu_threads());
  *merged.mutable_parallel()->mutable_gpu_memories() = own.parallel().gpu_memories();
  merged.clear_gpu_memory();
  merged.clear_host_memory();
  merged.clear_pinned_memory();
  if (own.has_gpu_memory()) merged.set_gpu_memory(own.gpu_memory());
  if (own.has_host_memory()) merged.set_host_memory(own.host_memory());
  if (own.has_pinned_memory()) merged.set_pinned_memory(own.pinned_memory());
  return merged;
}

}  // namespace sluice
