#include <sys/resource.h>

#include <cstdlib>
#include <functional>

#include "common/logging.h"
#include "supervisor/supervisor.h"
#include "tools/cli/api_keys.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"

namespace sluice {
namespace {

proto::FrontendOptions ToFrontendOptions(const ServeCommand& command) {
  proto::FrontendOptions options;
  options.set_served_model_name(command.served_model_name.empty() ? command.model.model
                                                                  : command.served_model_name);
  options.set_max_body_bytes(command.max_body_bytes);
  options.set_max_open_requests(command.max_open_requests);
  options.set_idle_timeout_seconds(command.idle_timeout_seconds);
  options.set_keep_alive_seconds(command.keep_alive_seconds);
  for (const std::string& key : TakeApiKeys(command.access)) options.add_api_keys(key);
  for (const std::string& origin : command.access.cors_origins) options.add_cors_origins(origin);
  return options;
}

proto::TokenizerOptions ToTokenizerOptions(const ServeCommand& command) {
  proto::TokenizerOptions options;
  options.set_tool_call_parser(command.tool_call_parser);
  options.set_reasoning_parser(command.reasoning_parser);
  return options;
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
                 .tokenizer = ToTokenizerOptions(command),
                 .engine = ToEngineOptions(command.engine)},
                std::bind_front(FetchModel, command.model));
  return EXIT_SUCCESS;
}

}  // namespace sluice
