#pragma once

#include <cstdint>
#include <string>

namespace sluice::launch {

// What an agent must know of a running server.
struct Server {
  std::string url;      // With a scheme, and without /v1 or a slash at the end.
  std::string api_key;  // May be empty.
  std::string model;
  int64_t context_tokens = 0;
};

// Asks /v1/models. Throws an Error if no server with a loaded model answers, or it refuses the key.
// A loopback host is added to this process's no_proxy, since no proxy could reach it.
Server FindServer(const std::string& url, const std::string& api_key);

}  // namespace sluice::launch
