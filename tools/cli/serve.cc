#include <sys/resource.h>

#include <cstdlib>

#include "common/logging.h"
#include "supervisor/supervisor.h"
#include "tools/cli/commands.h"
#include "tools/hub/locate_model.h"

namespace sluice {
namespace {

proto::EngineOptions ToEngineOptions(const EngineFlags& flags) {
  proto::EngineOptions options;
  options.set_device(flags.device);
  options.set_gpu(flags.gpu);
  options.set_memory_ratio(flags.memory_ratio);
  options.set_max_running_requests(flags.max_running_requests);
  options.set_max_prefill_length(flags.max_prefill_length);
  options.set_max_model_len(flags.max_model_len);
  options.set_kv_cache_tokens(flags.kv_cache_tokens);
  options.set_cpu_threads(flags.cpu_threads);
  return options;
}

proto::FrontendOptions ToFrontendOptions(const ServeCommand& command) {
  proto::FrontendOptions options;
  options.set_served_model_name(command.served_model_name.empty() ? command.model.model
                                                                  : command.served_model_name);
  options.set_max_body_bytes(command.max_body_bytes);
  options.set_max_open_requests(command.max_open_requests);
  options.set_idle_timeout_seconds(command.idle_timeout_seconds);
  options.set_keep_alive_seconds(command.keep_alive_seconds);
  return options;
}

ModelSource ToModelSource(const ModelFlags& flags) {
  return [flags](const ProgressCallback& report, const std::stop_token& stop) {
    const auto on_progress = [&](const std::string& stage, uint64_t done, uint64_t total) {
      proto::Progress progress;
      progress.set_stage(stage);
      progress.set_done(done);
      progress.set_total(total);
      report(progress);
    };
    return LocateModel(flags.model, flags.revision, on_progress, stop);
  };
}

// Each connection takes a descriptor, and the usual soft limit is only 1,024. Workers inherit this.
void RaiseOpenFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

int Run(const ServeCommand& command) {
  StartLogging("sluice");
  RaiseOpenFileLimit();
  RunSupervisor({.host = command.host,
                 .port = command.port,
                 .num_tokenizers = command.num_tokenizers,
                 .drain_timeout = std::chrono::duration<double>(command.drain_timeout_seconds),
                 .frontend = ToFrontendOptions(command),
                 .engine = ToEngineOptions(command.engine)},
                ToModelSource(command.model));
  return EXIT_SUCCESS;
}

}  // namespace sluice
