#pragma once

#include "proto/control.pb.h"

namespace sluice {

// A group with no blocks if the model has no such group.
const proto::CacheGroup& FindGroup(const proto::ModelLimits& limits,
                                   proto::CacheGroup::Retention retention);

// Checks what the engine promises, and without which a request could wait for ever.
void CheckLimits(const proto::ModelLimits& limits);

}  // namespace sluice
