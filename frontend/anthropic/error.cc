#include "frontend/anthropic/error.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <string_view>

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

// The first number after `words`, or nothing.
std::string_view NumberAfter(std::string_view text, std::string_view words) {
  constexpr std::string_view kDigits = "0123456789";
  const size_t begin = text.find_first_of(kDigits, text.find(words));
  if (begin == std::string_view::npos) return {};
  return text.substr(begin, text.find_first_not_of(kDigits, begin) - begin);
}

}  // namespace

std::string ErrorJson(const ApiError& error) {
  json::object details{{"type", ErrorType(error.status())}, {"message", ToValidUtf8(error.what())}};
  return json::serialize(json::object{{"type", "error"}, {"error", std::move(details)}});
}

http::Response ErrorResponse(const ApiError& error) {
  http::Response response{.status = error.status(), .json = ErrorJson(error)};
  if (error.temporary()) response.headers.emplace_back("Retry-After", "1");
  return response;
}

ApiError RewordLongPrompt(const ApiError& error, uint32_t max_context) {
  if (error.code() != "context_length_exceeded") return error;
  // A Failure has the prompt's length only in its message.
  const std::string_view length = NumberAfter(error.what(), "the prompt has ");
  // The context's last token is left for the reply.
  const std::string detail = length.empty()
                                 ? error.what()
                                 : fmt::format("{} tokens > {} maximum", length, max_context - 1);
  return {error.status(), error.code(), "prompt is too long: " + detail};
}

}  // namespace sluice::frontend::anthropic
