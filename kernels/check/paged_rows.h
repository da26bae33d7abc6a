// Batches for latent attention's ops.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "kernels/check/trial.h"

namespace sluice {

struct Continuation {
  int position;
  int length;
};

class PagedBatch {
 public:
  struct Rows {
    const PagedRows& On(Side side) const { return views.at(static_cast<size_t>(side)); }

    Twin& data;
    std::array<PagedRows, 2> views;
  };

  PagedBatch(Trial& trial, const std::vector<Continuation>& sequences);

  int num_tokens() const { return batches_.front().num_tokens; }
  int longest() const;
  const Batch& On(Side side) const { return batches_.at(static_cast<size_t>(side)); }
  // A row for each `row_tokens`, in shuffled blocks. They are random up to the spans' ends, or
  // unless they are `filled`, to their starts, and else NaN. `whole` makes them small integers.
  Rows AddRows(const std::string& name, int cols, int row_tokens, bool filled,
               bool whole = false) const;
  // By Side.
  std::array<InterleavedRope, 2> AddRope(int dim) const;

 private:
  Trial& trial_;
  std::vector<SequenceSpan> spans_;
  std::array<Batch, 2> batches_;
};

}  // namespace sluice
