#pragma once

#include "cli/flags/flag_table.h"

namespace sluice {

void AddImageFlags(Subcommand& table, ServeCommand& command);

}  // namespace sluice
