// How layers are divided among ranks.
#pragma once

#include <limits>
#include <string_view>

#include "common/error.h"
#include "model_files/slice.h"

namespace sluice {

// What a layer throws that cannot be divided among so many ranks.
class Indivisible : public Error {
 public:
  using Error::Error;
};

struct Shard {
  // Equal parts of `count` things, which `what` names.
  Slice Equal(int count, std::string_view what) const;
  // Likewise, or if there are fewer of them than ranks, one that some neighbours have too.
  Slice EqualOrShared(int count, std::string_view what) const;
  // Parts that start at multiples of `block`, and so may differ by one.
  Slice Blocks(int length, int block, std::string_view what) const;

  int rank = 0;
  int size = 1;
  bool whole_experts = false;
};

// One of the ranges of layers that a step passes through in turn. By default, the whole model.
struct PipelineStage {
  bool is_first() const { return index == 0; }
  bool is_last() const { return index + 1 == count; }

  int index = 0;
  int count = 1;
  int first_layer = 0;
  int end_layer = std::numeric_limits<int>::max();
};

}  // namespace sluice
