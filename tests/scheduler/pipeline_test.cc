#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <iostream>

#include "tests/scheduler/simulation.h"

namespace sluice {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

Capacity WithStages(int stages) {
  return {.num_blocks = 2048, .max_sequences = 32, .stages = stages, .least_chunk_tokens = 128};
}

// How much sooner four stages are done than one that is as fast as each of them.
double GainOfFourStages(int requests, int prompt, int reply) {
  const auto ticks_with = [&](int stages) {
    Simulation simulation(WithStages(stages), std::max(stages, 2));
    for (int id = 0; id < requests; ++id)
      simulation.Submit(MakeSubmit(id, MakeTokens(id, prompt), reply));
    simulation.RunUntilIdle();
    simulation.ExpectReferenceReplies();
    return simulation.ticks();
  };
  // The simulation's stages divide a step's time, as they do its layers.
  const double gain = ticks_with(1) / ticks_with(4);
  std::cout << requests << " x (" << prompt << " + " << reply << "): " << gain << " times\n";
  return gain;
}

TEST(Pipeline, ThePromptsChunksFollowEachOther) {
  EXPECT_GT(GainOfFourStages(1, 8000, 4), 3);
  EXPECT_GT(GainOfFourStages(1, 1024, 1), 2.5);
}

TEST(Pipeline, MicroBatchesKeepEveryStageBusy) {
  EXPECT_GT(GainOfFourStages(32, 512, 256), 3);
  EXPECT_GT(GainOfFourStages(32, 1, 256), 2.4);
}

TEST(Pipeline, ALoneStreamIsNoSlower) { EXPECT_DOUBLE_EQ(GainOfFourStages(1, 1, 50), 1); }

TEST(Pipeline, DecodesAreDealtEvenlyHoweverTheyStarted) {
  Simulation simulation(WithStages(4), 4);
  for (int id = 0; id < 12; ++id) simulation.Submit(MakeSubmit(id, MakeTokens(id, 3), 50));
  ASSERT_EQ(simulation.Launch().value().spans_size(), 12);
  EXPECT_FALSE(simulation.Launch());
  simulation.Commit();
  std::vector<int> sizes;
  while (const auto plan = simulation.Launch()) sizes.push_back(plan->spans_size());
  EXPECT_THAT(sizes, ElementsAre(3, 3, 3, 3));
}

TEST(Pipeline, AllTakeTurnsWhenStepsEndAtOnce) {
  Simulation simulation(WithStages(4), 1);
  for (int id = 0; id < 8; ++id) simulation.Submit(MakeSubmit(id, MakeTokens(id, 3), 50));
  for (int step = 0; step < 1 + 4 * 5; ++step) {
    simulation.Launch();
    simulation.Commit();
  }
  std::vector<size_t> lengths;
  for (const auto& [id, client] : simulation.clients())
    lengths.push_back(client.reply.tokens.size());
  EXPECT_THAT(lengths, Each(6));
}

TEST(Pipeline, ALoneStreamHasRoundsAndACrowdHasNone) {
  Capacity capacity = WithStages(2);
  capacity.speculation = {.mtp = true, .draft_tokens = 3};
  for (const int requests : {1, 6}) {
    Simulation simulation(capacity, 2);
    for (int id = 0; id < requests; ++id) simulation.Submit(MakeSubmit(id, MakeTokens(id, 9), 60));
    for (int step = 0; step < 30; ++step) simulation.Step();
    EXPECT_EQ(simulation.scheduler().load().speculation().mtp().accepted() > 10, requests == 1);
    simulation.RunUntilIdle();
    simulation.ExpectReferenceReplies();
  }
}

}  // namespace
}  // namespace sluice
