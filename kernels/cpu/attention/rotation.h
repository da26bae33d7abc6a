#pragma once

#include <array>
#include <cmath>
#include <span>

#include "kernels/ops/latent.h"

namespace sluice::cpu {

// An InterleavedRope at one position. A negative one rotates back.
class Rotation {
 public:
  Rotation(const InterleavedRope& rope, int position) : dim_(rope.dim) {
    for (int i = 0; i < dim_; i += 2) {
      const float angle = static_cast<float>(position) * rope.frequencies[i / 2];
      turns_[i] = std::cos(angle);
      turns_[i + 1] = std::sin(angle);
    }
  }

  void Apply(float* row, int cols) const {
    float* x = row + cols - dim_;
    for (int i = 0; i < dim_; i += 2) {
      const float first = x[i] * turns_[i] - x[i + 1] * turns_[i + 1];
      x[i + 1] = x[i] * turns_[i + 1] + x[i + 1] * turns_[i];
      x[i] = first;
    }
  }

 private:
  int dim_;
  std::array<float, InterleavedRope::kMaxDim> turns_{};
};

}  // namespace sluice::cpu
