// One check of ExpertsOp or RoutedExpertsOp. experts.cc lists them.
#pragma once

#include <optional>
#include <vector>

#include "kernels/check/families.h"
#include "kernels/ops/ops.h"

namespace sluice {

struct ExpertsCase {
  WeightFormat stored;
  int tokens;
  int experts = 8;
  int choices = 3;
  int hidden = 256;
  int inner = 128;
  // Every token chooses the last expert, and the others from among this many. 0 for even choices.
  int favourites = 0;
  bool in_place = true;
  int padding = 0;  // Choices of each token that are not the op's.
  bool biased = false;
  Activation activation;
  bool long_tail = false;          // The experts get from all of the tokens down to one.
  std::optional<int> present;      // Only this many experts have a record.
  std::optional<WeightFormat> up;  // If set, the gate and the up are split.
  WeightFormat down = stored;
  bool int8_input = false;
  bool routed = false;  // A route makes the choices, of which the last is a shared expert.
  std::optional<WeightFormat> shared;  // If so, that expert may have a format of its own.
};

void Add(std::vector<KernelCheck>& checks, const ExpertsCase& c);

}  // namespace sluice
