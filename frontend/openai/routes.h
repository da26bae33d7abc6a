#pragma once

#include <memory>

#include "frontend/service.h"

// OpenAI's API. Each route throws an ApiError to refuse a request.
namespace sluice::frontend::openai {

std::unique_ptr<http::Work> ChatCompletions(const Call& call);
std::unique_ptr<http::Work> Completions(const Call& call);
std::unique_ptr<http::Work> ListModels(const Call& call);
std::unique_ptr<http::Work> RetrieveModel(const Call& call);

}  // namespace sluice::frontend::openai
