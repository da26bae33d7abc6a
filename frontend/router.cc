#include "frontend/router.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <array>
#include <optional>

#include "frontend/api_error.h"
#include "frontend/cache/routes.h"
#include "frontend/health.h"
#include "frontend/openai/error.h"
#include "frontend/openai/routes.h"

namespace sluice::frontend {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;  // A final `*` stands for any text.
  std::unique_ptr<http::Work> (*serve)(const Call&);
  http::Response (*word_error)(const ApiError&);
};

constexpr std::array kRoutes{
    Route{"POST", "/v1/chat/completions", openai::ChatCompletions, openai::ErrorResponse},
    Route{"POST", "/v1/completions", openai::Completions, openai::ErrorResponse},
    Route{"GET", "/v1/models", openai::ListModels, openai::ErrorResponse},
    Route{"GET", "/v1/models/*", openai::RetrieveModel, openai::ErrorResponse},
    Route{"GET", "/v1/stats", cache::Stats, openai::ErrorResponse},
    Route{"GET", "/v1/cache/status", cache::Status, openai::ErrorResponse},
    Route{"POST", "/v1/cache/rebuild", cache::Rebuild, openai::ErrorResponse},
    Route{"GET", "/health", Health, openai::ErrorResponse},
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
  const std::string& method = call.request.method;
  if (method != route.method && !(method == "HEAD" && route.method == "GET")) {
    http::Response response =
        route.word_error({405, "method_not_allowed",
                          fmt::format("{} takes {}, not {}", route.path, route.method, method)});
    response.headers.emplace_back("Allow", route.method == "GET" ? "GET, HEAD" : route.method);
    call.responder.Send(response);
    return nullptr;
  }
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
  for (const Route& route : kRoutes) {
    if (const auto argument = Match(route, request.path)) {
      return Serve(route, {service_, request, responder, *argument});
    }
  }
  responder.Send(WordError(request.path, UnknownPath(request.path)));
  return nullptr;
}

http::Response Router::Refusal(const http::Request& head, int status, std::string_view reason) {
  return WordError(head.path, {status, RefusalCode(status), std::string(reason)});
}

http::Headers Router::CommonHeaders(const http::Request&) { return {}; }

}  // namespace sluice::frontend
