#include <gtest/gtest.h>

#include "tests/scheduler/simulation.h"

namespace sluice {
namespace {

proto::Submit Resumed(proto::Submit submit, int delivered) {
  const TokenList reply = ReferenceReply(submit, Capacity().vocab_size).tokens;
  submit.mutable_reply_ids()->Add(reply.begin(), reply.begin() + delivered);
  return submit;
}

proto::Submit Alone(proto::Submit submit) {
  submit.set_alone(true);
  return submit;
}

TEST(Resume, GoesOnAsIfNeverCutInEveryKindOfModel) {
  for (const Capacity& capacity :
       {Capacity{}, Capacity{.num_states = 16}, Capacity{.window = 24}}) {
    Simulation simulation(capacity);
    for (int delivered = 0; delivered < 40; ++delivered) {
      proto::Submit submit = MakeSubmit(delivered, MakeTokens(delivered % 3, 21), 40);
      submit.mutable_sampling()->set_presence_penalty(static_cast<float>(delivered % 2));
      EXPECT_EQ(simulation.Run(Resumed(submit, delivered)).reply.tokens.size(), 40);
    }
    simulation.ExpectReferenceReplies();
  }
}

TEST(Resume, ReplyIsNoPartOfThePromptOrOfItsCachedTokens) {
  Simulation simulation({});
  simulation.Run(MakeSubmit(1, MakeTokens(1, 20), 60));
  const Client& client = simulation.Submit(Resumed(MakeSubmit(2, MakeTokens(1, 20), 60), 50));
  const proto::Span span = simulation.Launch().value().spans(0);
  EXPECT_EQ(span.position(), 64);
  EXPECT_EQ(span.setup().prompt_length(), 20);
  simulation.RunUntilIdle();
  EXPECT_EQ(client.cached_tokens, 20);
}

TEST(Resume, ReplyThatIsAlreadyWholeIsRefused) {
  Simulation simulation({});
  EXPECT_TRUE(simulation.Run(Resumed(MakeSubmit(1, MakeTokens(1, 20), 5), 5)).failure);
}

TEST(Resume, LoneRequestHasTheDeviceToItselfUntilItsNextToken) {
  Simulation simulation({.max_step_tokens = 32, .num_states = 32});
  simulation.Submit(MakeSubmit(1, MakeTokens(1, 5), 50));
  simulation.Submit(MakeSubmit(2, MakeTokens(2, 70), 50));
  const Client& lone = simulation.Submit(Alone(Resumed(MakeSubmit(3, MakeTokens(3, 70), 50), 4)));
  simulation.Submit(MakeSubmit(4, MakeTokens(4, 5), 50));
  int lone_steps = 0;
  int largest_step = 0;
  while (!simulation.scheduler().idle()) {
    const int in_flight = simulation.scheduler().steps_in_flight();
    const auto plan = in_flight < 2 ? simulation.Launch() : std::nullopt;
    if (!plan) {
      simulation.Commit();
      continue;
    }
    largest_step = std::max(largest_step, plan->spans_size());
    if (lone.reply.tokens.size() > 4) continue;
    for (const proto::Span& span : plan->spans()) {
      if (simulation.model().SeedOf(span.slot()) != 3) {
        EXPECT_EQ(lone_steps, 0);
        continue;
      }
      EXPECT_EQ(plan->spans_size(), 1);
      EXPECT_TRUE(lone_steps++ > 0 || in_flight == 0);
    }
  }
  EXPECT_EQ(lone_steps, 3);
  EXPECT_EQ(largest_step, 4);
  simulation.ExpectReferenceReplies();
}

TEST(Resume, LoneRequestsSurviveScarceBlocksAndDiscardedSteps) {
  Simulation simulation({.num_blocks = 12, .max_sequences = 3, .max_step_tokens = 32});
  for (int id = 0; id < 12; ++id) {
    const proto::Submit submit = Resumed(MakeSubmit(id, MakeTokens(id, 40), 50), id);
    simulation.Submit(id % 3 == 0 ? submit : Alone(submit));
  }
  for (int step = 1; !simulation.scheduler().idle(); ++step) {
    if (step % 41 == 0) simulation.model().DiscardNextStep();
    simulation.Step();
  }
  simulation.RunUntilIdle();
  simulation.ExpectReferenceReplies();
}

}  // namespace
}  // namespace sluice
