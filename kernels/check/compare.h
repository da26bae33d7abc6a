// Comparisons that say as much as one message can: a fault on a user's GPU is seen only once.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace sluice {

// [any][cols], or with `heads`, [any][heads][cols]. A row is `cols` numbers.
struct Shape {
  int cols = 0;
  int heads = 0;
};

// An element may be off by of_row * max(the RMS of its row, least_rms) + of_element * its size.
// So every row is judged by its own scale, and a small one cannot hide among large ones.
struct Tolerance {
  float of_row = 0;
  float of_element = 0;
  float least_rms = 0;
  int rows_together = 1;  // This many rows share one RMS.
};

// All that is wrong in one trial.
class Faults {
 public:
  void Add(const std::string& fault);

  // Tells of the first and the worst element that is off, how many are, and their places along each
  // axis. A NaN matches only a NaN.
  void Compare(std::string_view name, std::span<const float> expected,
               std::span<const float> actual, const Shape& shape, const Tolerance& tolerance);

  // Throws an Error with the first few.
  void ThrowIfAny() const;

 private:
  size_t count_ = 0;
  std::string message_;
};

}  // namespace sluice
