#include <glog/logging.h>

#include <cstdlib>
#include <filesystem>

#include "cli/commands/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/secrets.h"
#include "common/dummy_weights.h"
#include "common/log_relay.h"
#include "common/logging.h"
#include "common/platform/process.h"
#include "common/utf8.h"
#include "supervisor/supervisor.h"

namespace sluice {
namespace {

proto::ModelNames NamesOf(const ServeCommand& command) {
  proto::ModelNames names;
  std::string name = command.served_model_name;
  for (const std::string& alias : command.model_aliases) {
    if (name.empty()) name = alias;
    if (alias != name) names.add_aliases(alias);
  }
  if (name.empty()) {
    name = command.model.model;
    // FreeToken's clients ask for this.
    names.set_folder_name((std::filesystem::path(name) / "").parent_path().filename());
  }
  if (command.model.dummy_weights) name += kDummyWeightsSuffix;
  names.set_name(name);
  return names;
}

proto::FrontendOptions ToFrontendOptions(const ServeCommand& command) {
  proto::FrontendOptions options;
  options.set_disable_prefix_caching(command.disable_prefix_caching);
  options.set_sleep_idle_seconds(command.sleep_idle_seconds);
  options.set_max_body_bytes(command.max_body_bytes);
  options.set_max_open_requests(command.max_open_requests);
  options.set_idle_timeout_seconds(command.idle_timeout_seconds);
  options.set_keep_alive_seconds(command.keep_alive_seconds);
  for (const std::string& key : TakeServerKeys(command)) options.add_api_keys(key);
  for (const std::string& origin : command.access.cors_origins) options.add_cors_origins(origin);
  return options;
}

// The first model is loaded at once. Any other is tried, so that its fault shows now too.
void AddModel(SupervisorOptions& options, const ServeCommand& command) {
  if (command.model.dummy_weights) {
    LOG(WARNING) << "--dummy-weight: the weights are random, so every reply is noise";
  }
  const Trial trial = ToTrial(command);
  auto source = [trial, flags = command.model, is_first = options.models.empty()](
                    const ProgressCallback& report, const std::stop_token& stop) {
    std::filesystem::path folder = FetchModel(flags, trial, report, stop);
    if (is_first) return folder;
    proto::Progress progress;
    progress.set_stage(ToValidUtf8("Checking " + flags.model));
    report(progress);
    const ModelFault fault = TryModel(folder, trial, stop);
    if (fault.kind == ModelFault::Kind::kNone) return folder;
    throw Error("{} cannot be served: {}", flags.model, fault.cause);
  };
  options.models.push_back({source, trial.tokenizer, trial.engine, command.engine.device.gpus});
  *options.frontend.add_models() = NamesOf(command);
}

}  // namespace

int Run(const ServeCommand& command) {
  StartLogging("sluice", command.log_format == "json" ? LogFormat::kJson : LogFormat::kText);
  const LogRelay relay;
  for (const std::string& warning : command.warnings) LOG(WARNING) << warning;
  RaiseOpenFileLimit();  // Each connection takes one, and the usual limit is only 1,024.
  SupervisorOptions options = {
      .host = command.host,
      .port = command.port,
      .num_tokenizers = command.num_tokenizers,
      .drain_timeout = std::chrono::duration<double>(command.drain_timeout_seconds),
      .hang_timeout_seconds = command.hang_timeout_seconds,
      .frontend = ToFrontendOptions(command),
      .nodes = {.count = command.engine.parallel.num_nodes,
                .rank = command.node.rank,
                .host = command.node.host,
                .port = command.node.port,
                .secret = TakeSecret(command)}};
  AddModel(options, WithEveryGpu(command));
  for (const ServeCommand& further : command.further_models)
    AddModel(options, WithEveryGpu(further));
  const auto run = command.node.rank == 0 ? RunSupervisor : RunFollower;
  run(options);
  return EXIT_SUCCESS;
}

}  // namespace sluice
