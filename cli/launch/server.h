#pragma once

#include <cstdint>
#include <string>

#include "cli/http/endpoint.h"

namespace sluice::launch {

// What an agent must know of a running server.
struct Server {
  std::string url;      // With a scheme, and without /v1 or a slash at the end.
  std::string api_key;  // May be empty.
  std::string model;
  int64_t context_tokens = 0;
  bool sees_images = false;
};

// Asks /v1/models. Throws an Error if no server with a loaded model answers, or it refuses the key.
Server FindServer(const Endpoint& endpoint);

}  // namespace sluice::launch
