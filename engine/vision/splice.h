// Where ImageRows enter the text model.
#pragma once

#include <utility>

#include "engine/layers/layer.h"

namespace sluice {

// Level 0 takes the place of the images' embeddings. A later one is added to their rows.
inline void SpliceImages(const Pass& pass, int level, Activations rows) {
  for (const ImageRows& image : pass.images) {
    pass.Emit(SpliceOp{.from = image.from,
                       .from_row = image.rows.first,
                       .from_col = level * rows.cols,
                       .to = rows,
                       .to_row = image.first_row,
                       .rows = image.rows.count,
                       .cols = rows.cols,
                       .adds = level > 0});
  }
}

// A layer after which deepstack adds one of its levels, from 1. It adds none with level 0.
template <class Inner>
class WithDeepstack final : public Inner {
 public:
  template <class... Args>
  WithDeepstack(int level, ModelSource& source, Args&&... args)
      : Inner(source, std::forward<Args>(args)...), level_(source.shard.rank == 0 ? level : 0) {}

  void Forward(const Pass& pass, Activations input, Activations sum) const override {
    Inner::Forward(pass, input, sum);
    if (level_ > 0) SpliceImages(pass, level_, sum);
  }

 private:
  int level_;
};

}  // namespace sluice
