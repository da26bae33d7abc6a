// Replays routing traces through PlaceOp. Each test prints its rows of the table of hit rates.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "kernels/check/checked_cache.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/routing_traces.h"

namespace sluice {
namespace {

struct HitRates {
  double lru;
  double ours;
  double optimum;
};

double PlacedHitRate(const TraceShape& shape, const std::vector<Routing>& trace) {
  const std::unique_ptr<Backend> backend = CreateCpuBackend(1);
  TrialMemory memory(*backend);
  Trial trial(memory, 1);
  CheckedCache cache(trial, {.layers = shape.layers,
                             .experts = shape.experts,
                             .top_k = shape.top_k,
                             .slots = shape.slots,
                             .max_tokens = std::max(shape.batch, shape.prompt)});
  for (const auto& [layer, experts] : trace) backend->Run(cache.Prepare(layer, experts), nullptr);
  const ExpertCounts counts = cache.ReadState().counts;
  return static_cast<double>(counts.hits) / static_cast<double>(counts.hits + counts.fetches);
}

HitRates Replay(const char* name, const TraceShape& shape) {
  const std::vector<Routing> trace = MakeTrace(shape);
  const HitRates rates = {LruHitRate(shape, trace), PlacedHitRate(shape, trace),
                          OptimalHitRate(shape, trace)};
  fmt::print("| {:<44} | LRU {:4.1f}% | Sluice {:4.1f}% | optimum {:4.1f}% |\n", name,
             100 * rates.lru, 100 * rates.ours, 100 * rates.optimum);
  EXPECT_LE(rates.ours, rates.optimum) << name;
  EXPECT_LE(rates.lru, rates.optimum) << name;
  return rates;
}

void ExpectToMatchLru(const char* name, const TraceShape& shape) {
  const HitRates rates = Replay(name, shape);
  EXPECT_GE(rates.ours, rates.lru) << name;
}

// With the experts that a token would share with the one before anyway, this makes a third.
constexpr float kRepeats = 0.25F;

// The textbook's reference string, on which three frames have 12 faults with LRU and 9 at best.
TEST(Eviction, YardsticksGiveTheKnownCounts) {
  const TraceShape shape = {.layers = 1, .experts = 8, .top_k = 1, .slots = 3};
  std::vector<Routing> trace;
  for (const int page : {7, 0, 1, 2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1})
    trace.push_back({0, {page}});
  EXPECT_DOUBLE_EQ(LruHitRate(shape, trace), 8.0 / 20);
  EXPECT_DOUBLE_EQ(OptimalHitRate(shape, trace), 11.0 / 20);
}

TEST(Eviction, TraceWithLocalityRepeatsAThirdOfTheExperts) {
  const TraceShape shape = {.steps = 300, .repeats = kRepeats};
  const std::vector<Routing> trace = MakeTrace(shape);
  double repeated = 0;
  for (size_t i = shape.layers; i < trace.size(); ++i) {
    for (const int expert : trace[i].experts)
      repeated += static_cast<double>(std::ranges::count(trace[i - shape.layers].experts, expert));
  }
  EXPECT_NEAR(repeated / static_cast<double>(trace.size()) / shape.top_k, 1.0 / 3, 0.03);
}

TEST(Eviction, MatchesLruWhenThePopularExpertsChange) {
  ExpectToMatchLru("changes after 1,000 of 2,000 tokens", {.changes_halfway = true});
  ExpectToMatchLru("changes after 250 of 500 tokens", {.steps = 500, .changes_halfway = true});
  ExpectToMatchLru("changes after 1,000, with locality",
                   {.changes_halfway = true, .repeats = kRepeats});
  // Frequency has no time to pay here. This bounds what it costs.
  const HitRates brief =
      Replay("changes after 100 of 200 tokens", {.steps = 200, .changes_halfway = true});
  EXPECT_GT(brief.ours, brief.lru - 0.06);
}

TEST(Eviction, BeatsLruWithFewerSlotsThanAStepUses) {
  const HitRates sparse =
      Replay("48 slots, 64 experts a step", {.layers = 8, .slots = 48, .steps = 300});
  EXPECT_GT(sparse.ours, sparse.lru + 0.1);
  const HitRates dense =
      Replay("dense: 16 slots, 64 layers",
             {.layers = 64, .experts = 1, .top_k = 1, .slots = 16, .steps = 200});
  EXPECT_EQ(dense.lru, 0);
  EXPECT_GT(dense.ours, 14.5 / 64);
}

TEST(Eviction, MatchesLruWhileRoutingHoldsStill) {
  ExpectToMatchLru("stationary", {.steps = 1000});
  ExpectToMatchLru("with locality", {.steps = 1000, .repeats = kRepeats});
  ExpectToMatchLru("with locality, a tenth cached",
                   {.slots = 102, .steps = 500, .repeats = kRepeats});
  ExpectToMatchLru("batches of 8", {.steps = 200, .batch = 8});
}

TEST(Eviction, MatchesLruAroundALongPrompt) {
  ExpectToMatchLru("a prompt of 2,000 amid 400 tokens", {.steps = 400, .prompt = 2000});
  ExpectToMatchLru("the same, and routing changes with it",
                   {.steps = 400, .changes_halfway = true, .prompt = 2000});
}

}  // namespace
}  // namespace sluice
