#include <cstdlib>
#include <iostream>

#include "tools/cli/api_keys.h"
#include "tools/cli/commands.h"
#include "tools/launch/agents.h"

namespace sluice {

int Run(const LaunchCommand& command) {
  const std::vector<std::string> keys = TakeApiKeys(command.access);
  const launch::Server server = launch::FindServer(command.url, keys.empty() ? "" : keys.front());
  const launch::Invocation invocation =
      launch::PlanInvocation(command.agent, server, command.agent_arguments);
  if (!command.dry_run) launch::Execute(invocation);
  std::cout << launch::Describe(invocation);
  return EXIT_SUCCESS;
}

}  // namespace sluice
