#pragma once

#include <string_view>

namespace sluice {

// Ends the served name of a model whose weights are made up, so that its replies say so. A request
// may leave it out.
constexpr std::string_view kDummyWeightsSuffix = ":dummy-weights";

}  // namespace sluice
