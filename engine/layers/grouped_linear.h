#pragma once

#include <vector>

#include "engine/layers/layer.h"

namespace sluice {

// A matrix for each group of the input's columns.
struct GroupedLinear {
  // Of each of this rank's groups, which have `stride` rows in the checkpoint, `size` from
  // `offset`.
  static std::vector<Slice> RowsOf(Slice groups, int stride, int offset, int size) {
    std::vector<Slice> rows;
    for (int group = groups.first; group < groups.end(); ++group)
      rows.emplace_back(groups.whole * stride, group * stride + offset, size);
    return rows;
  }

  // Into new native rows.
  Activations Forward(const Pass& pass, Activations input) const {
    const Activations output = pass.Temporary(groups * weight.rows);
    pass.Emit(GroupedLinearOp{input, weight, groups, output});
    return output;
  }

  Weight weight;
  int groups = 0;
};

}  // namespace sluice
