#pragma once

#include <memory>

#include "frontend/api_error.h"
#include "frontend/service.h"

// FreeToken's own dialect: a text goes in, and its continuation streams out.
namespace sluice::frontend::generate {

// POST /generate. Throws an ApiError to refuse a request.
std::unique_ptr<http::Work> Generate(const Call& call);

// {"error": "the message"}
http::Response ErrorResponse(const ApiError& error);

}  // namespace sluice::frontend::generate
