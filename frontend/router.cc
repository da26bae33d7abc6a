#include "frontend/router.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <array>
#include <optional>

#include "frontend/access.h"
#include "frontend/anthropic/error.h"
#include "frontend/anthropic/routes.h"
#include "frontend/api_error.h"
#include "frontend/cache/routes.h"
#include "frontend/health.h"
#include "frontend/openai/error.h"
#include "frontend/openai/routes.h"
#include "frontend/responses/routes.h"

namespace sluice::frontend {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;  // A final `*` stands for any text.
  std::unique_ptr<http::Work> (*serve)(const Call&);
  http::Response (*word_error)(const ApiError&);
};

// The one route that is open to all, as probes have no key.
constexpr Route kHealth{"GET", "/health", Health, openai::ErrorResponse};

constexpr std::array kRoutes{
    Route{"POST", "/v1/chat/completions", openai::ChatCompletions, openai::ErrorResponse},
    Route{"POST", "/v1/completions", openai::Completions, openai::ErrorResponse},
    Route{"POST", "/v1/messages", anthropic::Messages, anthropic::ErrorResponse},
    Route{"POST", "/v1/messages/count_tokens", anthropic::CountTokens, anthropic::ErrorResponse},
    Route{"POST", "/v1/responses", responses::Create, openai::ErrorResponse},
    Route{"POST", "/v1/responses/input_tokens", responses::CountInputTokens, openai::ErrorResponse},
    Route{"GET", "/v1/responses/*", responses::Retrieve, openai::ErrorResponse},
    Route{"DELETE", "/v1/responses/*", responses::Delete, openai::ErrorResponse},
    Route{"POST", "/tokenize", openai::Tokenize, openai::ErrorResponse},
    Route{"POST", "/detokenize", openai::Detokenize, openai::ErrorResponse},
    Route{"GET", "/v1/models", openai::ListModels, openai::ErrorResponse},
    Route{"GET", "/v1/models/*", openai::RetrieveModel, openai::ErrorResponse},
    Route{"GET", "/v1/stats", cache::Stats, openai::ErrorResponse},
    Route{"GET", "/v1/cache/status", cache::Status, openai::ErrorResponse},
    Route{"POST", "/v1/cache/rebuild", cache::Rebuild, openai::ErrorResponse},
    kHealth,
};

// The text that the route's `*` stands for, or nothing if the path is not the route's.
std::optional<std::string_view> Match(const Route& route, std::string_view path) {
  if (route.path.ends_with('*')) {
    const std::string_view prefix = route.path.substr(0, route.path.size() - 1);
    if (path.starts_with(prefix)) return path.substr(prefix.size());
  } else if (path == route.path ||
             (path.starts_with(route.path) && path.substr(route.path.size()) == "/")) {
    return "";
  }
  return std::nullopt;
}

// In the dialect of the route that the path is, or lies under.
http::Response WordError(std::string_view path, const ApiError& error) {
  for (const Route& route : kRoutes) {
    if (Match(route, path) || path.starts_with(fmt::format("{}/", route.path))) {
      return route.word_error(error);
    }
  }
  return openai::ErrorResponse(error);
}

std::unique_ptr<http::Work> Serve(const Route& route, const Call& call) {
  try {
    return route.serve(call);
  } catch (const ApiError& error) {
    call.responder.Send(route.word_error(error));
  } catch (const std::exception& error) {
    LOG(ERROR) << route.path << " failed: " << error.what();
    call.responder.Send(route.word_error({500, "internal_error", error.what()}));
  }
  return nullptr;
}

ApiError UnknownPath(std::string_view path) {
  std::string known;
  for (const Route& route : kRoutes) {
    known += fmt::format("{}{} {}", known.empty() ? "" : ", ", route.method, route.path);
  }
  return {404, "unknown_url", fmt::format("there is no {}; this server has {}", path, known)};
}

http::Response WrongMethod(const http::Request& request, const std::string& allowed) {
  http::Response response = WordError(
      request.path, {405, "method_not_allowed",
                     fmt::format("{} takes {}, not {}", request.path, allowed, request.method)});
  response.headers.emplace_back("Allow", allowed);
  return response;
}

// The reply to a request that goes no further than the checks of access.
std::optional<http::Response> Screen(const proto::FrontendOptions& options,
                                     const http::Request& request) {
  try {
    const bool open = Match(kHealth, request.path).has_value();
    if (!open) RequireAllowedPage(options, request);
    if (IsPreflight(request)) return http::Response{.json = "{}"};  // CommonHeaders grants it.
    if (!open) RequireKey(options, request);
    return std::nullopt;
  } catch (const ApiError& error) {
    http::Response response = WordError(request.path, error);
    if (error.status() == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
    return response;
  }
}

const char* RefusalCode(int status) {
  switch (status) {
    case 408:
      return "request_timeout";
    case 413:
      return "body_too_large";
    case 431:
      return "header_too_large";
    default:
      return "malformed_http";
  }
}

}  // namespace

std::unique_ptr<http::Work> Router::Handle(const http::Request& request,
                                           http::Responder& responder) {
  if (const std::optional<http::Response> response = Screen(service_.options, request)) {
    responder.Send(*response);
    return nullptr;
  }
  std::string allowed;  // The methods of the other routes with this path.
  for (const Route& route : kRoutes) {
    const std::optional<std::string_view> argument = Match(route, request.path);
    if (!argument) continue;
    if (request.method == route.method || (request.method == "HEAD" && route.method == "GET")) {
      return Serve(route, {service_, request, responder, *argument});
    }
    allowed.append(allowed.empty() ? "" : ", ")
        .append(route.method == "GET" ? "GET, HEAD" : route.method);
  }
  responder.Send(allowed.empty() ? WordError(request.path, UnknownPath(request.path))
                                 : WrongMethod(request, allowed));
  return nullptr;
}

http::Response Router::Refusal(const http::Request& head, int status, std::string_view reason) {
  return WordError(head.path, {status, RefusalCode(status), std::string(reason)});
}

http::Headers Router::CommonHeaders(const http::Request& request) {
  return CorsHeaders(service_.options, request);
}

}  // namespace sluice::frontend
