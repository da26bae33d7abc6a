#pragma once

#include <string>

#include "frontend/api_error.h"
#include "frontend/http/exchange.h"

namespace sluice::frontend::openai {

// {"error": {"message", "type", "param", "code"}}
std::string ErrorJson(const ApiError& error);

http::Response ErrorResponse(const ApiError& error);

}  // namespace sluice::frontend::openai
