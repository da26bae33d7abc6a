#pragma once

#include "common/supervisor_link.h"
#include "proto/control.pb.h"

namespace sluice {

// A tokenizer worker process. Runs until it is killed; throws an Error if it cannot start.
void RunTokenizerWorker(const proto::WorkerLaunch& launch, SupervisorLink& supervisor);

}  // namespace sluice
