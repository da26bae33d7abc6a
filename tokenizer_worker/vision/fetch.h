#pragma once

#include <chrono>
#include <string>

#include "proto/control.pb.h"

namespace sluice::vision {

using Deadline = std::chrono::steady_clock::time_point;

// The file at an http, https or file URL, if the options allow that place and any to which it
// redirects. Throws an Error whose message can follow "the image".
std::string Fetch(const std::string& url, const proto::ImageOptions& options, Deadline deadline);

}  // namespace sluice::vision
