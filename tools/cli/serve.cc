#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <sstream>

#include "common/error.h"
#include "common/logging.h"
#include "common/text_file.h"
#include "supervisor/supervisor.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"

namespace sluice {
namespace {

constexpr const char* kKeyVariable = "SLUICE_API_KEY";

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// An empty key is most likely a secret that was never filled in, and must not open the server.
std::string ParseKey(std::string_view text, std::string_view source) {
  const std::string_view key = Trim(text);
  if (key.empty()) throw Error("{} is empty: give a key, or leave it out", source);
  if (!std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    throw Error("{} has a key with a space or a character that is not printable ASCII", source);
  }
  return std::string(key);
}

std::vector<std::string> ReadKeyFile(const std::string& path) {
  std::vector<std::string> keys;
  std::istringstream lines(ReadTextFile(path));
  for (std::string line; std::getline(lines, line);) {
    if (!Trim(line).empty()) keys.push_back(ParseKey(line, path));
  }
  if (keys.empty()) throw Error("{} holds no key: write one on each line", path);
  return keys;
}

// The variable is removed, so that no worker inherits it. No error quotes a key.
std::vector<std::string> TakeApiKeys(const AccessFlags& flags) {
  std::vector<std::string> keys;
  if (!flags.api_key_file.empty()) keys = ReadKeyFile(flags.api_key_file);
  for (const std::string& key : flags.api_keys) keys.push_back(ParseKey(key, "--api-key"));
  if (const char* key = std::getenv(kKeyVariable); key != nullptr && keys.empty()) {
    keys.push_back(ParseKey(key, kKeyVariable));
  }
  unsetenv(kKeyVariable);
  return keys;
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
