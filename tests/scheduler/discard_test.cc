// Steps that the engine gives up on. The simulated model fills all that they write with garbage.
#include <gtest/gtest.h>

#include <array>

#include "scheduler/page.h"
#include "tests/scheduler/simulation.h"

namespace sluice {
namespace {

constexpr std::array kModels = {Capacity{}, Capacity{.num_states = 64}, Capacity{.window = 128}};

TEST(Discard, ADecodeRecomputesLittleAndItsReplyIsUnchanged) {
  for (const Capacity& capacity : kModels) {
    for (size_t at = 200; at < 200 + kPageTokens; ++at) {
      Simulation simulation(capacity);
      const Client& client = simulation.Submit(MakeSubmit(1, MakeTokens(1, 300), 250));
      while (client.reply.tokens.size() < at) simulation.Step();
      simulation.model().DiscardNextStep();
      simulation.RunUntilIdle();
      simulation.ExpectReferenceReplies();
      EXPECT_LE(simulation.model().tokens_computed(), 550 + 2 * kPageTokens) << at;
    }
  }
}

TEST(Discard, ARequestAdmittedOnTopOfItRecomputesToo) {
  for (const Capacity& capacity : kModels) {
    Simulation simulation(capacity);
    simulation.model().DiscardNextStep();
    for (int id = 0; id < 2; ++id) simulation.Submit(MakeSubmit(id, MakeTokens(1, 100), 20));
    simulation.Launch();
    ASSERT_EQ(simulation.Launch().value().spans(1).position(), 96);
    simulation.RunUntilIdle();
    simulation.ExpectReferenceReplies();
  }
}

TEST(Discard, ACancelledRequestLeavesNoPageCached) {
  for (const Capacity& capacity : kModels) {
    Simulation simulation(capacity);
    simulation.model().DiscardNextStep();
    simulation.Submit(MakeSubmit(1, MakeTokens(1, 100), 20));
    simulation.Launch();
    simulation.Cancel(1);
    simulation.RunUntilIdle();
    EXPECT_EQ(simulation.Run(MakeSubmit(2, MakeTokens(1, 100), 20)).cached_tokens, 0);
  }
}

TEST(Discard, RequestsStartAgainInTheirOrderOfArrival) {
  Simulation simulation({.max_sequences = 3});
  for (int id = 0; id < 4; ++id) simulation.Submit(MakeSubmit(id, MakeTokens(id, 10), 20));
  simulation.model().DiscardNextStep();
  simulation.Launch();
  simulation.Commit();
  const proto::StepPlan plan = simulation.Launch().value();
  ASSERT_EQ(plan.spans_size(), 3);
  for (int id = 0; id < 3; ++id) EXPECT_EQ(plan.spans(id).setup().sampling().seed(), id);
}

}  // namespace
}  // namespace sluice
