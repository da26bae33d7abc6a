#include "kernels/check/compare.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/error.h"

namespace sluice {
namespace {

constexpr size_t kMaxFaultsShown = 4;
constexpr int kMaxRangesShown = 6;

float RootMeanSquare(std::span<const float> row) {
  double squares = 0;
  for (const double value : row) squares += value * value;
  return static_cast<float>(std::sqrt(squares / static_cast<double>(row.size())));
}

// Such as "[0-7, 12: 9 of 40]".
std::string DescribeAxis(const std::vector<bool>& wrong) {
  const size_t count = std::ranges::count(wrong, true);
  if (count == wrong.size()) return fmt::format("[all {}]", count);
  std::string text;
  int ranges = 0;
  for (size_t first = 0; first < wrong.size(); ++first) {
    if (!wrong[first]) continue;
    size_t last = first;
    while (last + 1 < wrong.size() && wrong[last + 1]) ++last;
    if (++ranges > kMaxRangesShown) {
      text += ", ...";
      break;
    }
    text += fmt::format("{}{}", ranges > 1 ? ", " : "", first);
    if (last > first) text += fmt::format("-{}", last);
    first = last;
  }
  return fmt::format("[{}: {} of {}]", text, count, wrong.size());
}

struct Miss {
  size_t index;
  float error;
  float allowed;
};

std::vector<Miss> FindMisses(std::span<const float> expected, std::span<const float> actual,
                             size_t run, const Tolerance& tolerance) {
  std::vector<Miss> misses;
  for (size_t start = 0; start < expected.size(); start += run) {
    const float rms = std::max(RootMeanSquare(expected.subspan(start, run)), tolerance.least_rms);
    for (size_t i = start; i < start + run; ++i) {
      const float error = std::abs(actual[i] - expected[i]);
      const float allowed = tolerance.of_row * rms + tolerance.of_element * std::abs(expected[i]);
      if (error <= allowed || (std::isnan(expected[i]) && std::isnan(actual[i]))) continue;
      misses.push_back({i, error, allowed});
    }
  }
  return misses;
}

}  // namespace

void Faults::Add(const std::string& fault) {
  if (++count_ <= kMaxFaultsShown) message_ += (count_ > 1 ? "\n  and " : "") + fault;
}

void Faults::Compare(std::string_view name, std::span<const float> expected,
                     std::span<const float> actual, const Shape& shape,
                     const Tolerance& tolerance) {
  const size_t cols = shape.cols;
  const size_t heads = std::max(shape.heads, 1);
  const std::vector<Miss> misses =
      FindMisses(expected, actual, cols * tolerance.rows_together, tolerance);
  if (misses.empty()) return;

  std::vector<bool> wrong_rows(expected.size() / cols / heads);
  std::vector<bool> wrong_heads(heads);
  std::vector<bool> wrong_cols(cols);
  size_t not_finite = 0;
  Miss worst = misses.front();
  for (const Miss& miss : misses) {
    wrong_rows[miss.index / cols / heads] = true;
    wrong_heads[miss.index / cols % heads] = true;
    wrong_cols[miss.index % cols] = true;
    if (!std::isfinite(miss.error)) {
      ++not_finite;
    } else if (!std::isfinite(worst.error) ||
               miss.error * worst.allowed > worst.error * miss.allowed) {
      worst = miss;
    }
  }
  const auto describe = [&](const Miss& miss) {
    const size_t i = miss.index;
    return fmt::format(
        "[{}]{}[{}] is {:.7g} and should be {:.7g}: off by {:.3g}, where {:.3g} is allowed",
        i / cols / heads, shape.heads > 0 ? fmt::format("[{}]", i / cols % heads) : "", i % cols,
        actual[i], expected[i], miss.error, miss.allowed);
  };
  Add(fmt::format("{}{}; {} of {} elements are wrong ({} not finite), at {}{}{}{}", name,
                  describe(misses.front()), misses.size(), expected.size(), not_finite,
                  DescribeAxis(wrong_rows), shape.heads > 0 ? DescribeAxis(wrong_heads) : "",
                  DescribeAxis(wrong_cols),
                  worst.index != misses.front().index ? "; at worst, " + describe(worst) : ""));
}

void Faults::ThrowIfAny() const {
  if (count_ > kMaxFaultsShown)
    throw Error("{}\n  and {} more", message_, count_ - kMaxFaultsShown);
  if (count_ > 0) throw Error("{}", message_);
}

}  // namespace sluice
