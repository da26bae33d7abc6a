#pragma once

#include <memory>

#include "frontend/service.h"

namespace sluice::frontend::anthropic {

// POST /v1/messages
std::unique_ptr<http::Work> Messages(const Call& call);
// POST /v1/messages/count_tokens
std::unique_ptr<http::Work> CountTokens(const Call& call);

}  // namespace sluice::frontend::anthropic
