#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace sluice {

// A fault that a user, a file or the machine caused. The message names the thing, the cause and the
// way out, and is shown as it is. Our own invariants use CHECK instead.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// A size as messages give it: "512 B", "63.0 MB", "4.9 GB".
std::string FormatBytes(uint64_t bytes);

// The text of the current errno.
std::string ErrnoText();

}  // namespace sluice
