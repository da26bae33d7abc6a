#pragma once

#include "frontend/http/exchange.h"
#include "frontend/service.h"

namespace sluice::frontend {

// GET /health: 200 while every worker is ready, otherwise 503 with how far loading has come.
std::unique_ptr<http::Work> Health(const Call& call);

}  // namespace sluice::frontend
