#pragma once

#include <memory>

#include "frontend/service.h"

namespace sluice::frontend::monitoring {

// GET /metrics, in Prometheus's text format.
std::unique_ptr<http::Work> Scrape(const Call& call);
// GET /v1/requests, in FreeToken's shape. Throws an ApiError for a bad query.
std::unique_ptr<http::Work> RecentRequests(const Call& call);

}  // namespace sluice::frontend::monitoring
