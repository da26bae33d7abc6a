#pragma once

#include <cstdint>
#include <string>

#include "frontend/api_error.h"
#include "frontend/http/exchange.h"

namespace sluice::frontend::anthropic {

// The body of a refusal, and the data of a stream's `error` event.
std::string ErrorJson(const ApiError& error);

http::Response ErrorResponse(const ApiError& error);

// Gives the refusal of a prompt past the context the words on which Claude Code compacts its
// history. Any other error stays as it is.
ApiError RewordLongPrompt(const ApiError& error, uint32_t max_context);

}  // namespace sluice::frontend::anthropic
