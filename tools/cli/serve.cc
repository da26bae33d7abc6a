#include <glog/logging.h>
#include <sys/resource.h>

#include <cstdlib>
#include <functional>

#include "common/error.h"
#include "common/logging.h"
#include "common/text_file.h"
#include "supervisor/supervisor.h"
#include "tools/cli/api_keys.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"

namespace sluice {
namespace {

constexpr const char* kSecretVariable = "SLUICE_DIST_SECRET";
// Whoever overhears a handshake can try guesses at leisure.
constexpr size_t kMinSecretSize = 16;

// The variable is removed, so that no worker inherits it. No error quotes the secret.
std::string TakeSecret(const ServeCommand& command) {
  const char* variable = std::getenv(kSecretVariable);
  std::string secret = variable != nullptr ? variable : "";
  unsetenv(kSecretVariable);
  if (command.engine.parallel.num_nodes == 1) return "";
  const std::string& file = command.node.secret_file;
  if (file.empty() && variable == nullptr) {
    throw Error("several hosts need a shared secret: set {} or --dist-secret-file",
                kSecretVariable);
  }
  if (!file.empty()) secret = ReadTextFile(file);
  constexpr const char* kSpace = " \t\r\n";
  secret.erase(secret.find_last_not_of(kSpace) + 1).erase(0, secret.find_first_not_of(kSpace));
  if (secret.size() < kMinSecretSize) {
    throw Error("the secret in {} has fewer than {} characters: `openssl rand -hex 32` makes one",
                file.empty() ? kSecretVariable : file, kMinSecretSize);
  }
  return secret;
}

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
  StartLogging("sluice", command.log_format == "json" ? LogFormat::kJson : LogFormat::kText);
  for (const std::string& warning : command.warnings) LOG(WARNING) << warning;
  RaiseOpenFileLimit();
  const SupervisorOptions options = {
      .host = command.host,
      .port = command.port,
      .num_tokenizers = command.num_tokenizers,
      .drain_timeout = std::chrono::duration<double>(command.drain_timeout_seconds),
      .hang_timeout_seconds = command.hang_timeout_seconds,
      .frontend = ToFrontendOptions(command),
      .tokenizer = ToTokenizerOptions(command),
      .engine = ToEngineOptions(command.engine),
      .gpus = command.engine.device.gpus,
      .nodes = {.count = command.engine.parallel.num_nodes,
                .rank = command.node.rank,
                .host = command.node.host,
                .port = command.node.port,
                .secret = TakeSecret(command)}};
  const auto run = command.node.rank == 0 ? RunSupervisor : RunFollower;
  run(options, std::bind_front(FetchModel, command.model));
  return EXIT_SUCCESS;
}

}  // namespace sluice
