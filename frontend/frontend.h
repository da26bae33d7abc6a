#pragma once

#include "common/supervisor_link.h"
#include "proto/control.pb.h"

namespace sluice {

// The frontend process. Returns once the server is draining and the last reply has ended.
void RunFrontend(const proto::WorkerLaunch& launch, SupervisorLink& supervisor);

}  // namespace sluice
