#include "tools/launch/server.h"

#include <cstdlib>

#include "common/error.h"
#include "common/json.h"
#include "tools/hub/http_client.h"
#include "tools/hub/retry.h"

namespace sluice::launch {
namespace {

constexpr std::chrono::seconds kTimeout{30};
constexpr size_t kMaxBodyBytes = 1 << 20;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// People paste the base URL of either dialect, or only a host and a port.
std::string RootUrl(const std::string& text) {
  std::string url = text.find("://") == std::string::npos ? "http://" + text : text;
  if (url.find_first_of("@?#") != std::string::npos) {
    throw Error("--url must have no user, password or query: give a key with --api-key");
  }
  if (!url.starts_with("http://") && !url.starts_with("https://")) {
    throw Error("--url must start with http:// or https://, not '{}'", text);
  }
  while (url.ends_with('/')) url.pop_back();
  if (url.ends_with("/v1")) url.resize(url.size() - 3);
  return url;
}

void BypassProxyForLoopback(std::string_view url) {
  const std::string_view address = url.substr(url.find(':') + 1);
  if (!address.starts_with("//127.0.0.1") && !address.starts_with("//localhost") &&
      !address.starts_with("//[::1]")) {
    return;
  }
  // Programs differ in which spelling they read, and fall back on the other.
  const std::string lower = Variable("no_proxy");
  const std::string upper = Variable("NO_PROXY");
  const auto extend = [](const char* name, const std::string& hosts) {
    const std::string more = hosts + (hosts.empty() ? "" : ",") + "127.0.0.1,localhost,::1";
    setenv(name, hosts == "*" ? "*" : more.c_str(), /*replace=*/1);
  };
  extend("no_proxy", lower.empty() ? upper : lower);
  extend("NO_PROXY", upper.empty() ? lower : upper);
}

std::string FetchModelList(const Server& server) {
  const HubSettings settings{
      .endpoint = server.url, .token = server.api_key, .ca_bundle = Variable("SSL_CERT_FILE")};
  std::string body;
  const auto append = [&](const HttpResponse&, std::string_view piece) {
    body += piece;
    if (body.size() > kMaxBodyBytes) throw Error("{} is not a Sluice server", server.url);
  };
  int status = 0;
  try {
    status = HttpClient(settings, {})
                 .Send({.url = server.url + "/v1/models",
                        .silence_timeout = kTimeout,
                        .total_timeout = kTimeout,
                        .on_body = append,
                        .on_redirect = [](const HttpResponse&) { return false; }})
                 .status;
  } catch (const TransientError& error) {
    throw Error("{}; start a server with `sluice serve`, or name one with --url", error.what());
  }
  if (status == 401 && server.api_key.empty()) {
    throw Error("{} needs a key: give --api-key, --api-key-file or SLUICE_API_KEY", server.url);
  }
  if (status == 401) throw Error("{} refuses this API key", server.url);
  if (status != 200) {
    throw Error("{}/v1/models answers with status {}: check --url", server.url, status);
  }
  return body;
}

}  // namespace

Server FindServer(const std::string& url, const std::string& api_key) {
  Server server{.url = RootUrl(url), .api_key = api_key};
  BypassProxyForLoopback(server.url);
  const json::value list = ParseJson(FetchModelList(server), server.url + "/v1/models");
  boost::system::error_code ignored;
  const json::value* name = list.find_pointer("/data/0/id", ignored);
  const json::value* context = list.find_pointer("/data/0/max_model_len", ignored);
  if (context != nullptr && context->is_null()) {
    throw Error("{} is still loading its model: try again when /health answers 200", server.url);
  }
  if (name == nullptr || !name->is_string() || context == nullptr || !context->is_int64() ||
      context->as_int64() <= 0) {
    throw Error("{}/v1/models lists no model with an id and a max_model_len: check --url",
                server.url);
  }
  server.model = name->as_string();
  server.context_tokens = context->as_int64();
  return server;
}

}  // namespace sluice::launch
