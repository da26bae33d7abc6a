#pragma once

#include <memory>

#include "frontend/http/exchange.h"
#include "frontend/service.h"

// Each throws an ApiError while the rank is not ready.
namespace sluice::frontend::cache {

// GET /v1/stats
std::unique_ptr<http::Work> Stats(const Call& call);
// GET /v1/cache/status
std::unique_ptr<http::Work> Status(const Call& call);
// POST /v1/cache/rebuild
std::unique_ptr<http::Work> Rebuild(const Call& call);

}  // namespace sluice::frontend::cache
