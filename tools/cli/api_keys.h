#pragma once

#include <string>
#include <vector>

#include "tools/cli/command_line.h"

namespace sluice {

// The keys of the file and the flags, or else that of SLUICE_API_KEY. The variable is removed, so
// that no other process inherits it. No error quotes a key.
std::vector<std::string> TakeApiKeys(const AccessFlags& flags);

}  // namespace sluice
