// The table shows that back ends draw what the reference draws. This shows that those draws have
// the right distribution.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/cpu/cpu_backend.h"

namespace sluice {
namespace {

constexpr int kDraws = 40000;

enum class Vary : uint8_t { kSeed, kPosition };

std::vector<int> CountDraws(std::vector<float> logits, SampleRow row, Vary vary) {
  const auto backend = CreateCpuBackend(1);
  int32_t latest = 0;
  SampleResult result{};
  const Op op =
      SampleOp{.logits = {logits.data(), FloatType::kF32, 1, static_cast<int>(logits.size())},
               .rows = &row,
               .latest_tokens = &latest,
               .results = &result};
  const Buffer scratch = backend->Allocate(backend->ScratchBytes(op));
  std::vector<int> counts(logits.size());
  for (int i = 0; i < kDraws; ++i) {
    if (vary == Vary::kSeed) row.seed = i;
    if (vary == Vary::kPosition) row.position = i;
    backend->Run(op, scratch.get());
    ++counts.at(result.token);
  }
  return counts;
}

// Each count is within four deviations of its mean, and so exactly 0 where the weight is.
void ExpectShares(const std::vector<int>& counts, const std::vector<double>& weights) {
  const double total = std::reduce(weights.begin(), weights.end());
  for (size_t token = 0; token < weights.size(); ++token) {
    const double share = weights[token] / total;
    EXPECT_NEAR(counts[token], kDraws * share, 4 * std::sqrt(kDraws * share * (1 - share)))
        << "token " << token;
  }
}

std::vector<float> LogitsOf(const std::vector<double>& weights) {
  std::vector<float> logits(weights.size());
  for (size_t i = 0; i < weights.size(); ++i)
    logits[i] = static_cast<float>(std::log(weights[i]) + 7);
  return logits;
}

TEST(Draws, FollowTheSoftmaxOverSeedsAndOverPositions) {
  const std::vector<double> weights = {10, 40, 0.1, 25, 4, 20, 0.9};
  ExpectShares(CountDraws(LogitsOf(weights), {}, Vary::kSeed), weights);
  ExpectShares(CountDraws(LogitsOf(weights), {}, Vary::kPosition), weights);
}

TEST(Draws, HalfTheTemperatureSquaresTheWeights) {
  ExpectShares(CountDraws(LogitsOf({1, 2, 3, 4}), {.temperature = 0.5F}, Vary::kPosition),
               {1, 4, 9, 16});
}

TEST(Draws, FiltersKeepTheProportionsOfWhatTheyKeep) {
  const std::vector<float> logits = LogitsOf({10, 40, 1, 25, 4, 20});
  ExpectShares(CountDraws(logits, {.top_k = 2}, Vary::kPosition), {0, 40, 0, 25, 0, 0});
  ExpectShares(CountDraws(logits, {.top_p = 0.7F}, Vary::kPosition), {0, 40, 0, 25, 0, 20});
  ExpectShares(CountDraws(logits, {.min_p = 0.2F}, Vary::kPosition), {10, 40, 0, 25, 0, 20});
  // 65 of the 85 that top_k keeps are enough.
  ExpectShares(CountDraws(logits, {.top_k = 3, .top_p = 0.7F}, Vary::kPosition),
               {0, 40, 0, 25, 0, 0});
}

TEST(Draws, ALongTailOfRareTokensGetsItsShare) {
  std::vector<double> weights(2001, 1);
  weights[0] = 18000;
  const int favourite = CountDraws(LogitsOf(weights), {}, Vary::kPosition)[0];
  ExpectShares({favourite, kDraws - favourite}, {18000, 2000});
}

}  // namespace
}  // namespace sluice
