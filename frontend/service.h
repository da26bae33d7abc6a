#pragma once

#include <ctime>
#include <string_view>

#include "frontend/cache/resize_table.h"
#include "frontend/http/exchange.h"
#include "frontend/request_table.h"
#include "proto/control.pb.h"

namespace sluice::frontend {

// What the routes work with.
struct Service {
  explicit Service(const proto::WorkerLaunch& launch)
      : options(launch.frontend()), requests(launch), resizes(launch) {}

  const proto::FrontendOptions options;
  const std::time_t start_time = std::time(nullptr);
  proto::ServerStatus status;  // The supervisor's latest.
  RequestTable requests;
  cache::ResizeTable resizes;
};

// What a route is called with.
struct Call {
  Service& service;
  const http::Request& request;
  http::Responder& responder;
  std::string_view argument;  // The part of the path that the route's `*` stands for.
};

}  // namespace sluice::frontend
