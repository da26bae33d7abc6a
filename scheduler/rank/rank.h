#pragma once

#include "common/supervisor_link.h"
#include "proto/control.pb.h"

namespace sluice {

// The rank process: a scheduler and an engine. Runs until it is killed, or throws an Error.
void RunRank(const proto::WorkerLaunch& launch, SupervisorLink& supervisor);

}  // namespace sluice
