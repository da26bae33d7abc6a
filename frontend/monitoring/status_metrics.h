#pragma once

#include <vector>

#include "frontend/service.h"

namespace sluice::frontend::monitoring {

// As /health and /metrics name a worker's role.
const char* RoleName(proto::Role role);

// The figures that are kept elsewhere, as they stand now: by the supervisor, the scheduler and the
// request table.
std::vector<prometheus::MetricFamily> StatusMetrics(const Service& service);

}  // namespace sluice::frontend::monitoring
