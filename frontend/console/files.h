#pragma once

#include <span>
#include <string_view>

namespace sluice::frontend::console {

struct File {
  std::string_view name;
  std::string_view text;
};

// Those of web/. The build generates this function with embed.cmake.
std::span<const File> Files();

}  // namespace sluice::frontend::console
