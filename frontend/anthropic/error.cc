#include "frontend/anthropic/error.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>

#include "common/json.h"
#include "common/utf8.h"

namespace sluice::frontend::anthropic {
namespace {

const char* ErrorType(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

}  // namespace

std::string ErrorJson(const ApiError& error) {
  json::object details{{"type", ErrorType(error.status())}, {"message", ToValidUtf8(error.what())}};
  return json::serialize(json::object{{"type", "error"}, {"error", std::move(details)}});
}

http::Response ErrorResponse(const ApiError& error) {
  http::Response response{.status = error.status(), .body = ErrorJson(error)};
  if (error.temporary()) response.headers.emplace_back("Retry-After", "1");
  return response;
}

ApiError RewordLongPrompt(const ApiError& error, uint32_t max_context) {
  if (error.code() != "context_length_exceeded") return error;
  // The context's last token is left for the reply.
  const std::string detail =
      error.prompt_tokens() == 0
          ? error.what()
          : fmt::format("{} tokens > {} maximum", error.prompt_tokens(), max_context - 1);
  return {error.status(), error.code(), "prompt is too long: " + detail};
}

}  // namespace sluice::frontend::anthropic
