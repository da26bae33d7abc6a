// Inputs that several families of checks need.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "kernels/backend.h"
#include "kernels/check/random.h"

namespace sluice {

inline constexpr std::array kQuantisedFormats = {WeightFormat::kFp8, WeightFormat::kFp8Block,
                                                 WeightFormat::kNvfp4, WeightFormat::kMxfp4,
                                                 WeightFormat::kInt4};

// Inputs rounded to 8 bits are as far off as if this were Trial::rounding().
constexpr float kInt8Rounding = 0.012F;

// As part of a check's name.
const char* LabelOf(WeightFormat format);

// As the back end takes a weight that is stored in this format. INT4 gets any size of group.
Weight ShapeOn(const Backend& backend, WeightFormat stored, int rows, int cols, Random& random);

// A record whose products with inputs of deviation 1 have a deviation of about 1. Its padding is
// poison.
std::vector<std::byte> MakeWeight(const Weight& shape, Random& random);

// Spreads MXFP4's scales from 2^-30 to 2^7, by a power of two for each block of columns. The inputs
// make up for it, so that every block still shows in the product. Other formats stay as they are.
class ScaleSpread {
 public:
  ScaleSpread(const Weight& shape, Random& random);

  // To a record from MakeWeight.
  std::vector<std::byte> Apply(std::vector<std::byte> record) const;
  // In rows of input, or in the scale of their norm.
  std::vector<float> Undo(std::vector<float> rows) const;

 private:
  Weight shape_;
  std::vector<int> shifts_;
};

void RoundTo(FloatType type, std::vector<float>& values);

// Keeps the reference cheap where tokens do not affect each other. Only the last few are distinct,
// and each earlier one repeats one of them at random. Every output is still compared, and a token
// that is taken for another shows unless both repeat the same one.
class Repeats {
 public:
  Repeats(int tokens, int wanted, Random& random);

  int first_distinct() const { return static_cast<int>(sources_.size()); }
  int distinct() const { return tokens_ - first_distinct(); }

  // From a row for each distinct token, one for each token.
  template <class T>
  std::vector<T> Spread(const std::vector<T>& rows) const {
    const size_t cols = rows.size() / distinct();
    std::vector<T> all;
    all.reserve(tokens_ * cols);
    for (const int source : sources_) {
      all.insert(all.end(), rows.data() + source * cols, rows.data() + (source + 1) * cols);
    }
    all.insert(all.end(), rows.begin(), rows.end());
    return all;
  }

  Activations DistinctRows(const Activations& all) const;
  // Copies the distinct rows to their repeats, in host memory.
  void Fill(const Activations& all) const;

 private:
  int tokens_;
  std::vector<int> sources_;  // Of each repeat, counting from the first distinct token.
};

}  // namespace sluice
