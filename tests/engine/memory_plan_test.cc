#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "common/error.h"
#include "engine/memory/block_memory.h"
#include "engine/memory/memory_plan.h"
#include "engine/parallel/peer_groups.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kGiB = size_t{1} << 30;

struct Planner {
  Planner() { options.set_memory_ratio(1); }

  MemoryPlan Plan() const { return PlanMemory(model, device, options, Agreement(nullptr)); }
  void AddWindow(int window) { model.caches.push_back({CacheKind::OfKeys(window), {4 * kMiB}}); }
  void AddStates() { model.caches.push_back({CacheKind::OfStates(), {32 * kMiB, 32 * kMiB}}); }
  void SetMemory(size_t bytes) { device.memory = {bytes, bytes}; }

  DeviceFacts device{"a GPU", false, {24 * kGiB, 24 * kGiB}, 2 * kMiB, 64 * kGiB};
  ModelCosts model{
      .vocab_size = 1000,
      .context_length = 32768,
      .weight_bytes = 8 * kGiB,
      .caches = {{CacheKind::OfKeys(0), {kMiB / 2, kMiB / 2}}},
      .workspace_bytes = [](const proto::ModelLimits&, int tokens) { return tokens * kMiB / 16; }};
  proto::EngineOptions options;
};

size_t Taken(const MemoryPlan& plan) {
  return plan.weight_bytes + plan.step_bytes + plan.all_cache_bytes();
}

// What it takes when the group `taker` has traded for all that it can.
size_t BytesWithMostFor(const MemoryPlan& plan, int taker) {
  size_t bytes = plan.weight_bytes + plan.step_bytes;
  if (plan.experts) bytes += plan.experts->DeviceBytes(plan.experts->reserved_slots);
  for (int i = 0; const proto::CacheGroup& group : plan.limits.cache_groups()) {
    const bool gives = i != taker && group.has_share();
    bytes += BlockMemory::BytesFor(plan.layouts[i++], group, 2 * kMiB,
                                   gives ? group.share().least_blocks() : group.num_blocks());
  }
  return bytes;
}

TEST(MemoryPlanTest, TheKvCacheTakesWhatIsLeft) {
  const MemoryPlan plan = Planner().Plan();
  EXPECT_LE(Taken(plan), plan.budget_bytes);
  EXPECT_GT(Taken(plan) + kMiB, plan.budget_bytes);
  EXPECT_EQ(plan.limits.max_context(), 32768);
}

TEST(MemoryPlanTest, TheContextShrinksToWhatFits) {
  Planner planner;
  planner.SetMemory(9 * kGiB + 512 * kMiB);
  const proto::ModelLimits limits = planner.Plan().limits;
  EXPECT_EQ(limits.max_context(), 1023 * kPageTokens);  // 1 GiB, less the spare block.
  EXPECT_EQ(limits.max_model_len(), 32768);
}

TEST(MemoryPlanTest, AShortfallNamesTheNumbersAndTheFlag) {
  Planner planner;
  planner.options.set_gpu_memory(4 * kGiB);
  EXPECT_THAT(planner.Plan().shortfall,
              AllOf(HasSubstr(FormatBytes(8 * kGiB)), HasSubstr("--gpu-memory")));
}

TEST(MemoryPlanTest, GroupsOfOneKindHaveNamesOfTheirOwn) {
  Planner planner;
  planner.AddWindow(128);
  planner.AddStates();
  planner.AddWindow(1024);
  std::vector<std::string> names;
  const MemoryPlan plan = planner.Plan();
  for (const proto::CacheGroup& group : plan.limits.cache_groups()) names.push_back(group.name());
  EXPECT_THAT(names, ElementsAre("kv", "window", "state", "window2"));
}

TEST(MemoryPlanTest, WindowsCostTheSameInAnyContext) {
  Planner planner;
  planner.model.caches.front().parts.clear();
  planner.model.context_length = 1 << 20;
  planner.AddWindow(1024);
  planner.SetMemory(9 * kGiB);
  EXPECT_EQ(planner.Plan().limits.max_context(), 1 << 20);
}

TEST(MemoryPlanTest, OneLayerOfWiderExpertsWidensOnlyItsOwnSlots) {
  Planner planner;
  planner.model.experts = {std::vector(40, 2 * kMiB), 256, 8, kMiB};
  const int narrow = planner.Plan().experts->max_slots;
  planner.model.experts->record_bytes[7] = 7 * kMiB;
  const ExpertPlan plan = *planner.Plan().experts;
  EXPECT_NEAR(plan.max_slots, narrow * 80.0 / 85, 20);
  EXPECT_EQ(plan.host_bytes(), 256 * 85 * kMiB);
}

TEST(MemoryPlanTest, StatesMayHaveWhatAContextReservesUnlessAFlagFixesEither) {
  Planner planner;
  planner.AddStates();
  planner.SetMemory(11 * kGiB);
  const proto::ModelLimits limits = planner.Plan().limits;
  EXPECT_EQ(limits.max_context(), 32768);
  EXPECT_LT(limits.cache_groups(1).share().blocks(), 12);
  EXPECT_EQ(limits.max_sequences(), 32);
  planner.options.set_state_cache_size(10);
  EXPECT_FALSE(planner.Plan().limits.cache_groups(0).has_share());
  EXPECT_EQ(planner.Plan().limits.max_sequences(), 4);
}

TEST(MemoryPlanTest, TheHostCacheHasAShareOfWhatTheExpertsLeave) {
  Planner planner;
  planner.device.available_on_host = 66 * kGiB;
  EXPECT_EQ(planner.Plan().host_cache_bytes, 16 * kGiB);
  planner.model.experts = {std::vector(32, 2 * kMiB), 256, 8, kMiB};
  EXPECT_EQ(planner.Plan().host_cache_bytes, 12 * kGiB);
  planner.options.set_host_memory(20 * kGiB);
  EXPECT_EQ(planner.Plan().host_cache_bytes, 4 * kGiB);
  planner.options.set_host_memory(10 * kGiB);
  EXPECT_EQ(planner.Plan().host_cache_bytes, 0);
  planner.options.clear_host_memory();
  planner.options.set_host_cache(0);
  EXPECT_EQ(planner.Plan().host_cache_bytes, 0);
}

TEST(MemoryPlanTest, AnyPlanKeepsWithinItsBudgetAndHoldsOneContext) {
  std::mt19937 random(1);
  int planned = 0;
  for (int trial = 0; trial < 500; ++trial) {
    Planner planner;
    planner.SetMemory(8 * kGiB + (size_t{1} << (28 + random() % 9)) + random() % kGiB);
    for (size_t i = random() % 3; i > 0; --i)
      planner.AddWindow(1 + static_cast<int>(random() % 5000));
    if (random() % 2 == 0) planner.AddStates();
    if (random() % 3 == 0)
      planner.model.caches.push_back({{proto::CacheGroup::EVERYTHING, 128, 0}, {kMiB}});
    if (random() % 3 == 0) planner.options.set_kv_cache_tokens(1 + random() % 9000);
    if (random() % 2 == 0) planner.model.experts = {{kMiB, 3 * kMiB, kMiB}, 64, 4, kMiB};
    const MemoryPlan plan = planner.Plan();
    if (!plan.shortfall.empty()) continue;
    ++planned;
    const size_t slots = plan.experts ? plan.experts->DeviceBytes(plan.experts->reserved_slots) : 0;
    ASSERT_LE(Taken(plan) + slots, plan.budget_bytes) << plan.Describe();
    const proto::ModelLimits& limits = plan.limits;
    for (int taker = 0; taker < limits.cache_groups_size(); ++taker)
      ASSERT_LE(BytesWithMostFor(plan, taker), plan.budget_bytes) << plan.Describe();
    for (const proto::CacheGroup& group : limits.cache_groups()) {
      int least = HoldsStates(group) ? static_cast<int>(limits.max_sequences()) + 2
                                     : BlocksFor(group, limits.max_context());
      if (group.window() > 0)
        least = std::min(least, WindowBlocksHeld(group, ResumeAlignment(limits)));
      ASSERT_GE(group.num_blocks(), least) << plan.Describe();
    }
  }
  EXPECT_GT(planned, 250);
}

std::vector<MemoryPlan> PlanStages(std::vector<Planner> stages) {
  const auto count = static_cast<int>(stages.size());
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<MemoryPlan> plans(count);
  RunRanksAsThreads(ranks, [&](Peers& peers) {
    Planner& own = stages[peers.rank()];
    own.model.stage = {peers.rank(), count};
    own.options.mutable_parallel()->set_ranks_on_host(count);
    plans[peers.rank()] = PlanMemory(own.model, own.device, own.options, Agreement(&peers, count));
  });
  return plans;
}

TEST(MemoryPlanTest, StagesAgreeOnBlocksAndNotOnBytes) {
  std::vector<Planner> stages(3);
  stages[1].model.caches.front().parts = {kMiB / 4};
  stages[1].SetMemory(12 * kGiB);
  stages[2].model.caches.front().parts.clear();
  stages[2].SetMemory(9 * kGiB);
  const std::vector<MemoryPlan> plans = PlanStages(stages);
  EXPECT_GT(Taken(plans[1]) + kMiB, plans[1].budget_bytes);
  EXPECT_EQ(plans[0].cache_bytes[0], 4 * plans[1].cache_bytes[0]);
  EXPECT_EQ(plans[2].cache_bytes[0], 0);
  EXPECT_EQ(plans[2].limits.cache_groups(0).bytes_per_block(), 5 * kMiB / 4);
}

TEST(MemoryPlanTest, UnequalStagesShareTheHostByTheirExperts) {
  std::vector<Planner> stages(2);
  for (int layers = 30; Planner& stage : stages) {
    stage.model.weight_bytes = kGiB;
    stage.model.experts = {std::vector(std::exchange(layers, 10), 4 * kMiB), 256, 8, kMiB};
    stage.device.available_on_host = 56 * kGiB;
  }
  for (const MemoryPlan& plan : PlanStages(stages))
    EXPECT_EQ(plan.experts->on_host, plan.experts->num_experts);
}

TEST(MemoryPlanTest, AnyStagesGetTheSameLimitsAndKeepWithinTheirBudgets) {
  std::mt19937 random(1);
  int planned = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Planner> stages(2 + random() % 3);
    const int window = random() % 2 == 0 ? 1 + static_cast<int>(random() % 5000) : 0;
    const bool has_states = random() % 2 == 0;
    const bool offloads = random() % 3 == 0;
    const size_t kv_tokens = random() % 4 == 0 ? 1 + random() % 9000 : 0;
    for (Planner& stage : stages) {
      stage.SetMemory(9 * kGiB + (size_t{1} << (28 + random() % 9)) + random() % kGiB);
      stage.options.set_kv_cache_tokens(kv_tokens);
      if (window > 0) stage.AddWindow(window);
      if (has_states) stage.AddStates();
      for (CacheLayout& layout : stage.model.caches) layout.parts.resize(random() % 3, kMiB);
      if (offloads && random() % 3 > 0) stage.model.experts = {{kMiB, 3 * kMiB}, 64, 4, kMiB};
    }
    const std::vector<MemoryPlan> plans = PlanStages(stages);
    planned += plans.front().shortfall.empty() ? 1 : 0;
    const auto shared = [](proto::ModelLimits limits) {
      limits.clear_device();
      limits.clear_memory();
      return limits.SerializeAsString();
    };
    for (const MemoryPlan& plan : plans) {
      ASSERT_EQ(plan.shortfall, plans.front().shortfall);
      if (!plan.shortfall.empty()) continue;
      ASSERT_EQ(shared(plan.limits), shared(plans.front().limits)) << plan.Describe();
      for (int taker = 0; taker < plan.limits.cache_groups_size(); ++taker)
        ASSERT_LE(BytesWithMostFor(plan, taker), plan.budget_bytes) << plan.Describe();
    }
  }
  EXPECT_GT(planned, 100);
}

}  // namespace

}  // namespace sluice
