// Where a model with recurrent state can resume, in the ways that chat clients go on.
#include <gtest/gtest.h>

#include <tuple>
#include <vector>

#include "scheduler/page.h"
#include "tests/scheduler/simulation.h"

namespace sluice {
namespace {

using Messages = std::vector<TokenList>;

constexpr Capacity kHybrid = {.max_sequences = 4, .max_step_tokens = 64, .num_states = 12};

TokenList Join(const Messages& messages) {
  TokenList tokens;
  for (const TokenList& message : messages) tokens = tokens + message;
  return tokens;
}

// The parameters are the overlap depth, and a length that moves every boundary through a page.
class Conversations : public testing::TestWithParam<std::tuple<int, int>> {
 protected:
  ~Conversations() override { simulation_.ExpectReferenceReplies(); }

  proto::Submit SubmitOf(const Messages& messages) {
    proto::Submit submit = MakeSubmit(next_id_++, Join(messages) + reply_header, 200);
    size_t boundary = 0;
    for (const TokenList& message : messages) submit.add_boundaries(boundary += message.size());
    return submit;
  }

  // The reply ends at a stop token, so that with overlap a step is discarded.
  const Client& Ask(const Messages& messages) {
    proto::Submit submit = SubmitOf(messages);
    submit.add_stop_token_ids(ReferenceReply(submit, kHybrid.vocab_size).tokens[60]);
    return simulation_.Run(submit);
  }

  // The reply up to a stop string, which is found `late` tokens after its start.
  TokenList ReplyUpToStopString(const Messages& messages, size_t length, size_t late) {
    const Client& client = simulation_.Submit(SubmitOf(messages));
    while (client.reply.tokens.size() < length + late) simulation_.Step();
    simulation_.Cancel(client.submit.request_id());
    simulation_.RunUntilIdle();
    TokenList reply = client.reply.tokens;
    reply.resize(length);
    return reply_header + reply;
  }

  TokenList ReplyTo(const Messages& messages) { return reply_header + Ask(messages).reply.tokens; }

  // The tokens before the last of `messages` that its request has to compute.
  int RecomputedBeforeLast(const Messages& messages) {
    return static_cast<int>(Join(messages).size() - messages.back().size()) -
           Ask(messages).cached_tokens;
  }

  const TokenList system = MakeTokens(1, 100 + std::get<1>(GetParam()));
  const TokenList question = MakeTokens(2, 50);
  const TokenList reply_header = MakeTokens(3, 5);

 private:
  Simulation simulation_{kHybrid, std::get<0>(GetParam())};
  int next_id_ = 0;
};

TEST_P(Conversations, EachOfTenFollowUpTurnsRecomputesAtMostAPage) {
  Messages messages = {system, question};
  TokenList reply = ReplyTo(messages);
  for (int turn = 0; turn < 10; ++turn) {
    messages.push_back(reply);
    const int unchanged = static_cast<int>(Join(messages).size());
    messages.push_back(MakeTokens(10 + turn, 40));
    const Client& client = Ask(messages);
    EXPECT_LE(unchanged - client.cached_tokens, kPageTokens) << "turn " << turn;
    reply = reply_header + client.reply.tokens;
  }
}

TEST_P(Conversations, DroppedReasoningRecomputesAtMostAPageBeforeItsMessage) {
  const TokenList reply = ReplyTo({system, question});
  const TokenList answer(reply.begin() + std::ssize(reply) / 2, reply.end());
  const int unchanged = static_cast<int>(Join({system, question}).size());
  const Client& client = Ask({system, question, answer, MakeTokens(4, 40)});
  EXPECT_LE(unchanged - client.cached_tokens, kPageTokens);
}

TEST_P(Conversations, AnEditedLastMessageRecomputesAtMostAPageBeforeIt) {
  const TokenList pasted_reply = MakeTokens(4, 70);
  Ask({system, question, pasted_reply, MakeTokens(5, 60)});
  EXPECT_LE(RecomputedBeforeLast({system, question, pasted_reply, MakeTokens(6, 60)}), kPageTokens);
}

TEST_P(Conversations, ASecondOneRecomputesAtMostAPageOfTheSystemPrompt) {
  Messages messages = {system, question};
  for (int turn = 0; turn < 10; ++turn) {
    messages.push_back(ReplyTo(messages));
    messages.push_back(MakeTokens(10 + turn, 40));
  }
  EXPECT_LE(RecomputedBeforeLast({system, MakeTokens(4, 50)}), kPageTokens);
}

TEST_P(Conversations, AReplyThatAStopStringEndedIsResumedAtItsEnd) {
  const TokenList reply = ReplyUpToStopString({system, question}, 60, 12);
  EXPECT_LE(RecomputedBeforeLast({system, question, reply, MakeTokens(4, 40)}), kPageTokens);
}

TEST_P(Conversations, AToolLoopKeepsTheCheckpointAtTheLastUserMessage) {
  Messages settled = {system, question};
  for (int turn = 0; turn < 3; ++turn) {
    Messages messages = settled;
    for (int call = 0; call < kHybrid.num_states; ++call) {
      messages.push_back(ReplyTo(messages));
      messages.push_back(MakeTokens(10 + call, 20));
    }
    // The template now writes the turn without its reasoning.
    const int unchanged = static_cast<int>(Join(settled).size());
    settled.push_back(reply_header + MakeTokens(40 + turn, 70));
    settled.push_back(MakeTokens(50 + turn, 40));
    EXPECT_LE(unchanged - Ask(settled).cached_tokens, kPageTokens) << "turn " << turn;
  }
}

INSTANTIATE_TEST_SUITE_P(Hybrid, Conversations,
                         testing::Combine(testing::Values(1, 2), testing::Range(0, kPageTokens)));

TEST(Hybrid, ABranchPointWithoutABoundaryIsLearnedOnce) {
  Simulation simulation(kHybrid);
  const auto cached_tokens = [&](int id) {
    return simulation.Run(MakeSubmit(id, MakeTokens(1, 100) + MakeTokens(id, 50), 5)).cached_tokens;
  };
  EXPECT_EQ(cached_tokens(2), 0);
  EXPECT_EQ(cached_tokens(3), 0);
  EXPECT_EQ(cached_tokens(4), 96);
  simulation.ExpectReferenceReplies();
}

TEST(Hybrid, AMessageEndsAfterTheStopTokenThatClosesIt) {
  Simulation simulation(kHybrid);
  const TokenList system = MakeTokens(1, 48);
  const auto cached_tokens = [&](int id) {
    proto::Submit submit = MakeSubmit(id, system + MakeTokens(id, 50), 1);
    submit.add_boundaries(45);
    submit.add_stop_token_ids(system.back());
    return simulation.Run(submit).cached_tokens;
  };
  EXPECT_EQ(cached_tokens(2), 0);
  EXPECT_EQ(cached_tokens(3), 48);
}

TEST(Hybrid, AFinishedReplyLeavesOneCheckpoint) {
  Simulation simulation(kHybrid);
  const TokenList prompt = MakeTokens(1, 20);
  TokenList reply = simulation.Run(MakeSubmit(1, prompt, 70)).reply.tokens;
  reply.resize(55);
  EXPECT_EQ(simulation.Run(MakeSubmit(2, prompt + reply, 1)).cached_tokens, 16);
}

TEST(Hybrid, ALongReplyEvictsNoOtherCheckpoint) {
  Simulation simulation({.max_sequences = 2, .num_states = 4});
  simulation.Run(MakeSubmit(1, MakeTokens(1, 40), 1));
  simulation.Run(MakeSubmit(2, MakeTokens(2, 40), 1000));
  EXPECT_EQ(simulation.Run(MakeSubmit(3, MakeTokens(1, 40), 1)).cached_tokens, 32);
}

TEST(Hybrid, CheckpointsKeepNoRequestFromRunning) {
  Simulation simulation({.max_sequences = 4, .num_states = 6});
  for (int id = 0; id < 6; ++id) simulation.Run(MakeSubmit(id, MakeTokens(id, 40), 1));
  for (int id = 10; id < 14; ++id) simulation.Submit(MakeSubmit(id, MakeTokens(id, 40), 50));
  EXPECT_EQ(simulation.Launch().value().spans_size(), 4);
}

TEST(Hybrid, APreemptedRequestResumesFromItsRollingCheckpoint) {
  // The first request ends after taking one block of the second, which keeps the other four.
  Simulation simulation({.num_blocks = 10, .max_sequences = 2, .num_states = 8}, 1);
  simulation.Submit(MakeSubmit(1, MakeTokens(1, 20), 65));
  simulation.Submit(MakeSubmit(2, MakeTokens(2, 10), 100));
  while (simulation.clients().at(1).open()) simulation.Step();
  ASSERT_EQ(simulation.scheduler().load().preemptions(), 1);
  EXPECT_EQ(simulation.Launch().value().spans(0).position(), 64);
  simulation.RunUntilIdle();
  simulation.ExpectReferenceReplies();
}

TEST(Hybrid, BoundariesOutOfOrderOrPastThePromptDoNoHarm) {
  Simulation simulation(kHybrid);
  proto::Submit submit = MakeSubmit(1, MakeTokens(1, 70), 20);
  for (const uint32_t boundary : {UINT32_MAX, 40U, 0U, 500U}) submit.add_boundaries(boundary);
  EXPECT_FALSE(simulation.Run(submit).failure);
  simulation.ExpectReferenceReplies();
}

}  // namespace
}  // namespace sluice
