#include <cstdlib>
#include <iostream>

#include "common/logging.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"

namespace sluice {

int Run(const PullCommand& command) {
  StartLogging("sluice");
  std::cout << FetchModelShowingProgress(command.model).string() << '\n';
  return EXIT_SUCCESS;
}

}  // namespace sluice
