#include "frontend/openai/error.h"

#include <boost/json/serialize.hpp>

#include "common/json.h"
#include "common/utf8.h"

namespace sluice::frontend::openai {
namespace {

const char* ErrorType(int status) {
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

}  // namespace

std::string ErrorJson(const ApiError& error) {
  json::object details{{"message", ToValidUtf8(error.what())},
                       {"type", ErrorType(error.status())},
                       {"param", nullptr},
                       {"code", error.code()}};
  if (!error.field().empty()) details["param"] = error.field();
  return json::serialize(json::object{{"error", std::move(details)}});
}

http::Response ErrorResponse(const ApiError& error) {
  http::Response response{.status = error.status(), .body = ErrorJson(error)};
  if (error.temporary()) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace sluice::frontend::openai
