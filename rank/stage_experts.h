// The expert caches of a pipeline's stages, as one.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "proto/control.pb.h"

namespace sluice {

// Some stage has experts. The seconds that one takes are those of the slowest.
proto::ExpertReport SumOfStages(std::span<const proto::ExpertReport> stages);

// Each gets its least, and of the rest in proportion to what more it can have.
std::vector<uint32_t> ShareSlots(std::span<const proto::ExpertReport> stages, uint32_t slots);

}  // namespace sluice
