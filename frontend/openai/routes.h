#pragma once

#include <memory>
#include <string_view>

#include "frontend/service.h"

// OpenAI's API. Each route throws an ApiError to refuse a request.
namespace sluice::frontend::openai {

// Throws the 404 for a model that this server does not have.
void RequireServedModel(const Service& service, std::string_view name);

std::unique_ptr<http::Work> ChatCompletions(const Call& call);
std::unique_ptr<http::Work> Completions(const Call& call);
std::unique_ptr<http::Work> Tokenize(const Call& call);
std::unique_ptr<http::Work> Detokenize(const Call& call);
std::unique_ptr<http::Work> ListModels(const Call& call);
std::unique_ptr<http::Work> RetrieveModel(const Call& call);

}  // namespace sluice::frontend::openai
