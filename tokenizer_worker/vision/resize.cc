#include "tokenizer_worker/vision/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <vector>

#include "common/parallel.h"

namespace sluice::vision {
namespace {

using Filter = proto::Vision::Filter;

constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

double Sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

int ReachOf(Filter filter) {
  return filter == proto::Vision::LANCZOS ? 3 : filter == proto::Vision::BICUBIC ? 2 : 1;
}

double WeightAt(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= ReachOf(filter)) return 0;
  if (filter == proto::Vision::LANCZOS) return Sinc(x) * Sinc(x / 3);
  if (filter == proto::Vision::BILINEAR) return 1 - x;
  // Keys's cubic, with a = -1/2.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

// What makes one pixel of the result along one axis.
struct Taps {
  int first;
  std::vector<int32_t> weights;
};

std::vector<Taps> PlanAxis(int from, int to, Filter filter) {
  const double step = static_cast<double>(from) / to;
  const double stretch = std::max(step, 1.0);
  const double reach = ReachOf(filter) * stretch;
  std::vector<Taps> axis(to);
  std::vector<double> weights;
  for (int i = 0; i < to; ++i) {
    const double centre = (i + 0.5) * step;
    axis[i].first = std::max(static_cast<int>(std::floor(centre - reach + 0.5)), 0);
    const int end = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), from);
    weights.clear();
    for (int at = axis[i].first; at < end; ++at)
      weights.push_back(WeightAt(filter, (at - centre + 0.5) * (1 / stretch)));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights)
      axis[i].weights.push_back(std::lround(weight / total * (1 << kFractionBits)));
  }
  return axis;
}

uint8_t ToByte(int32_t sum) { return std::clamp(sum >> kFractionBits, 0, 255); }

// Calls fill(first, end) for all of a result's rows. The first token waits for this, so threads
// share a large one.
void InBands(const Bitmap& result, const std::function<void(int, int)>& fill) {
  constexpr size_t kBandBytes = size_t{512} << 10;
  const auto rows = static_cast<int>(std::max<size_t>(kBandBytes / result.row_bytes(), 1));
  if (rows >= result.height) return fill(0, result.height);
  ParallelFor((result.height + rows - 1) / rows, [&](size_t band, int /*thread*/) {
    const int first = static_cast<int>(band) * rows;
    fill(first, std::min(first + rows, result.height));
  });
}

Bitmap ResizeRows(const Bitmap& from, int width, Filter filter) {
  const std::vector<Taps> axis = PlanAxis(from.width, width, filter);
  Bitmap to(width, from.height);
  InBands(to, [&](int first, int end) {
    for (int y = first; y < end; ++y) {
      const uint8_t* line = from.row(y);
      uint8_t* next = to.row(y);
      for (const Taps& taps : axis) {
        std::array<int32_t, 3> sums = {kHalf, kHalf, kHalf};
        for (const uint8_t* pixel = line + 3 * taps.first; const int32_t weight : taps.weights) {
          for (int32_t& sum : sums) sum += *pixel++ * weight;
        }
        for (const int32_t sum : sums) *next++ = ToByte(sum);
      }
    }
  });
  return to;
}

Bitmap ResizeColumns(const Bitmap& from, int height, Filter filter) {
  const std::vector<Taps> axis = PlanAxis(from.height, height, filter);
  Bitmap to(from.width, height);
  InBands(to, [&](int first, int end) {
    const size_t size = from.row_bytes();
    std::vector<int32_t> sums(size);
    for (int y = first; y < end; ++y) {
      std::ranges::fill(sums, kHalf);
      for (int row = axis[y].first; const int32_t weight : axis[y].weights) {
        const uint8_t* line = from.row(row++);
        for (size_t i = 0; i < size; ++i) sums[i] += line[i] * weight;
      }
      std::ranges::transform(sums, to.row(y), [](int32_t sum) { return ToByte(sum); });
    }
  });
  return to;
}

}  // namespace

Bitmap Resize(Bitmap bitmap, int width, int height, Filter filter) {
  // The order shows in the rounding. This is Pillow 13's choice, and earlier ones took rows first.
  if (bitmap.height - height > std::max(2 * (bitmap.width - width), 0))
    bitmap = ResizeColumns(bitmap, height, filter);
  if (width != bitmap.width) bitmap = ResizeRows(bitmap, width, filter);
  if (height != bitmap.height) bitmap = ResizeColumns(bitmap, height, filter);
  return bitmap;
}

}  // namespace sluice::vision
