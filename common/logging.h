#pragma once

#include <string>
#include <string_view>

namespace sluice {

// On a terminal, erases the line that the cursor is in, where a progress bar may stand.
constexpr std::string_view kEraseLine = "\r\033[K";

// Whether standard error is a terminal that understands kEraseLine.
bool LogIsTerminal();

// Sends glog's messages to standard error, a short line each: "12:04:31 scheduler: text". Call it
// once, with the name that tells this process from the others.
void StartLogging(std::string process_name);

}  // namespace sluice
