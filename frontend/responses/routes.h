#pragma once

#include <memory>

#include "frontend/service.h"

// OpenAI's Responses API. Each route throws an ApiError to refuse a request.
namespace sluice::frontend::responses {

std::unique_ptr<http::Work> Create(const Call& call);
std::unique_ptr<http::Work> CountInputTokens(const Call& call);
std::unique_ptr<http::Work> Retrieve(const Call& call);
std::unique_ptr<http::Work> Delete(const Call& call);

}  // namespace sluice::frontend::responses
