#pragma once

#include <chrono>
#include <string_view>

#include "proto/control.pb.h"

namespace sluice::frontend::cache {

struct RebuildRequest {
  proto::Resize resize;  // With no number yet.
  std::chrono::duration<double> timeout{60};
};

// Holds the sizes against the pools' limits. Follows RequireRank, and throws an ApiError.
RebuildRequest ParseRebuild(std::string_view body, const proto::ServerStatus& status);

}  // namespace sluice::frontend::cache
