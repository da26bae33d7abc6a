#include "rank/rank_loop.h"

#include <gtest/gtest.h>
#include <stdlib.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <filesystem>
#include <future>
#include <map>
#include <optional>
#include <string>

#include "engine/engine.h"
#include "tests/scheduler/simulation.h"

namespace sluice {
namespace {

constexpr std::chrono::milliseconds kPatience{20'000};
constexpr Capacity kElastic{.elastic = {{{.step = 8, .idle = 8}}}};
constexpr uint32_t kMinSlots = 10;
constexpr uint32_t kMaxSlots = 100;

// Like a GPU, it finishes a step only when waited for, unless it is `synchronous` like the CPU.
class FakeEngine : public Engine {
 public:
  const proto::ModelLimits& limits() const override { return limits_; }

  void Launch(const proto::StepPlan& plan) override {
    results_.push_back(model_.Run(plan));
    most_in_flight = std::max(most_in_flight, static_cast<int>(results_.size()));
  }

  std::vector<int32_t> Drafts() override { return {}; }
  void Sample(std::span<const uint32_t> /*masks*/) override {}
  bool OldestFinished() override { return synchronous; }

  proto::StepResult Collect() override {
    proto::StepResult result = results_.at(0);
    results_.pop_front();
    ++steps_collected_;
    return result;
  }

  std::optional<proto::ExpertReport> experts() const override {
    proto::ExpertReport report;
    report.set_slots(slots_);
    report.set_min_slots(kMinSlots);
    report.set_max_slots(kMaxSlots);
    report.set_hits(steps_collected_);
    return report;
  }

  void LimitExpertSlots(std::optional<uint32_t> slots) override {
    slots_ = slots.value_or(kMaxSlots);
  }

  bool busy() const { return !results_.empty(); }

  bool synchronous = false;
  int most_in_flight = 0;

 private:
  proto::ModelLimits limits_ = MakeLimits(kElastic);
  SimulatedModel model_{kElastic};
  uint32_t slots_ = kMaxSlots;
  int steps_collected_ = 0;
  std::deque<proto::StepResult> results_;
};

proto::WorkerLaunch LaunchInNewDirectory() {
  std::string directory = std::filesystem::temp_directory_path() / "sluice-rank-XXXXXX";
  EXPECT_NE(mkdtemp(directory.data()), nullptr);
  proto::WorkerLaunch launch;
  launch.set_run_directory(directory);
  launch.set_num_tokenizers(2);
  return launch;
}

class Rank : public testing::Test {
 protected:
  Rank() {
    for (unsigned index = 0; index < launch.num_tokenizers(); ++index) {
      tokenizers.emplace_back(TokenizerAddress(launch.run_directory(), index));
    }
  }
  ~Rank() override { std::filesystem::remove_all(launch.run_directory()); }

  void Send(const proto::Submit& submit) {
    proto::ToRank message;
    *message.mutable_submit() = submit;
    rank.Send(message);
  }

  void Send(const proto::Resize& resize) {
    proto::ToRank message;
    *message.mutable_resize() = resize;
    rank.Send(message);
  }

  // Waits for a message, and turns until the engine has nothing left.
  void Serve() {
    do loop.Turn();
    while (engine.busy());
  }

  proto::SequenceOutput NextOutput(int tokenizer) {
    const proto::ToTokenizer message = tokenizers[tokenizer].Receive(kPatience).value();
    EXPECT_EQ(message.output().sequences_size(), 1);
    return message.output().sequences(0);
  }

  void ExpectReply(const proto::Submit& submit) {
    const int tokenizer = static_cast<int>(submit.tokenizer());
    for (const int32_t token : ReferenceReply(submit, Capacity().vocab_size).tokens) {
      EXPECT_EQ(NextOutput(tokenizer).token_ids(0), token);
    }
  }

  proto::SchedulerLoad NextLoad() { return reports.Receive(kPatience).value().load(); }

  proto::SchedulerLoad LoadAfter(const proto::Resize& resize) {
    proto::SchedulerLoad load = NextLoad();
    while (load.resized() != resize.number()) load = NextLoad();
    return load;
  }

  proto::WorkerLaunch launch = LaunchInNewDirectory();
  Inbox<proto::WorkerReport> reports{SupervisorAddress(launch.run_directory())};
  std::vector<Inbox<proto::ToTokenizer>> tokenizers;
  SupervisorLink supervisor{launch};
  FakeEngine engine;
  RankLoop loop{launch, engine, supervisor};
  Outbox<proto::ToRank> rank{RankAddress(launch.run_directory())};
  proto::Submit submit = MakeSubmit(1, MakeTokens(1, 20), 6);
};

TEST_F(Rank, KeepsTwoStepsInFlightOnAGpu) {
  Send(submit);
  Serve();
  ExpectReply(submit);
  EXPECT_EQ(engine.most_in_flight, 2);
}

TEST_F(Rank, CollectsEachStepBeforeTheNextOnTheCpu) {
  engine.synchronous = true;
  Send(submit);
  Serve();
  ExpectReply(submit);
  EXPECT_EQ(engine.most_in_flight, 1);
}

// Every way to halve its text is a parse, so its masks soon take longer than thousands of steps.
TEST_F(Rank, RequestsWithSlowMasksSitOutStepsAndLoseNothing) {
  constexpr int kSlowRequests = 4;
  proto::ToRank vocabulary;
  for (int id = 0; id < Capacity().vocab_size; ++id)
    vocabulary.mutable_vocabulary()->add_pieces(std::string(30, 'a'));
  rank.Send(vocabulary);
  proto::Submit slow = MakeSubmit(0, MakeTokens(2, 20), 100);
  slow.mutable_constraint()->set_format_json(
      R"({"type": "grammar", "grammar": "root ::= 'a' root root 'b'? | 'a' root 'c'? | 'a'"})");
  for (int id = 1; id <= kSlowRequests; ++id) {
    slow.set_request_id(100 + id);
    Send(slow);
  }
  std::map<uint64_t, TokenList> replies;
  const auto turn_until = [&](const auto& done) {
    while (!done()) {
      loop.Turn();
      while (const auto message = tokenizers[0].Receive(kNoWait)) {
        for (const proto::SequenceOutput& output : message->output().sequences()) {
          ASSERT_FALSE(output.has_failure()) << output.failure().message();
          for (const int32_t id : output.token_ids()) replies[output.request_id()].push_back(id);
        }
      }
    }
  };
  turn_until([&] { return replies[101].size() >= 3; });
  submit.set_max_tokens(1000);
  Send(submit);
  turn_until([&] { return replies[1].size() >= 900; });
  const TokenList wanted = ReferenceReply(slow, Capacity().vocab_size).tokens;
  for (int id = 1; id <= kSlowRequests; ++id) {
    const TokenList& reply = replies[100 + id];
    EXPECT_EQ(reply, TokenList(wanted.begin(), wanted.begin() + std::ssize(reply)));
  }
}

TEST_F(Rank, AnswersTheTokenizerThatTheRequestNames) {
  for (const int tokenizer : {1, 0}) {
    submit.set_tokenizer(tokenizer);
    Send(submit);
    Serve();
    ExpectReply(submit);
  }
}

TEST_F(Rank, DropsARequestFromAnUnknownTokenizer) {
  submit.set_tokenizer(2);
  Send(submit);
  loop.Turn();
  EXPECT_EQ(engine.most_in_flight, 0);
}

TEST_F(Rank, ReportsAnInvalidRequestWithoutAStep) {
  submit.clear_prompt_ids();
  Send(submit);
  loop.Turn();
  EXPECT_EQ(NextOutput(0).failure().kind(), proto::Failure::INVALID_REQUEST);
}

TEST_F(Rank, SleepsOnItsInboxWhileIdle) {
  auto turn = std::async(std::launch::async, [&] { loop.Turn(); });
  EXPECT_EQ(turn.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  Send(submit);
  turn.get();
  EXPECT_TRUE(engine.busy());
}

TEST_F(Rank, ReportsItsLoadWhenWorkStartsAndWhenACancelEndsIt) {
  EXPECT_EQ(NextLoad().running(), 0);
  submit.set_max_tokens(4000);
  Send(submit);
  loop.Turn();
  proto::SchedulerLoad load = NextLoad();
  EXPECT_EQ(load.running(), 1);
  EXPECT_EQ(load.blocks_in_use(), 2);

  proto::ToRank message;
  message.mutable_cancel()->set_request_id(submit.request_id());
  rank.Send(message);
  Serve();
  while (load.running() > 0) load = NextLoad();
  EXPECT_EQ(load.blocks_in_use(), 0);
  while (const auto output = tokenizers[0].Receive(std::chrono::milliseconds(50))) {
    EXPECT_EQ(output->output().sequences(0).finish_reason(), proto::FINISH_REASON_NONE);
  }
}

TEST_F(Rank, ItsLastReportCountsEveryStep) {
  Send(submit);
  Serve();
  proto::SchedulerLoad load = NextLoad();
  while (load.experts().hits() < submit.max_tokens()) load = NextLoad();
  EXPECT_EQ(load.running(), 0);
  EXPECT_EQ(load.pools(0).size(), 8);
  EXPECT_EQ(load.pools(0).idle(), 1);
}

TEST_F(Rank, ResizesAPoolWhileIdle) {
  const proto::Resize resize = MakeResize(1, 0, 20);
  Send(resize);
  Serve();
  EXPECT_EQ(LoadAfter(resize).pools(0).size(), 24);
}

TEST_F(Rank, ReportsAResizeInTheMiddleOfAReplyAtOnce) {
  submit.set_max_tokens(4000);
  Send(submit);
  loop.Turn();
  proto::Resize resize = MakeResize(1, 0, 20);
  resize.set_expert_slots(40);
  Send(resize);
  while (engine.experts().value().slots() != 40) loop.Turn();
  for (uint32_t turn = 0; turn < 2 * engine.limits().max_steps_in_flight(); ++turn) loop.Turn();
  const proto::SchedulerLoad load = LoadAfter(resize);
  EXPECT_EQ(load.running(), 1);
  EXPECT_GE(load.pools(0).size(), 24);
}

TEST_F(Rank, PassesExpertSlotsToTheEngineWithinItsBounds) {
  proto::Resize resize;
  const auto slots_after_resize = [&] {
    resize.set_number(resize.number() + 1);
    Send(resize);
    Serve();
    return LoadAfter(resize).experts().slots();
  };
  for (const uint32_t slots : {0U, 1000U, 40U}) {
    resize.set_expert_slots(slots);
    EXPECT_EQ(slots_after_resize(), std::clamp(slots, kMinSlots, kMaxSlots));
  }
  resize.clear_expert_slots();
  EXPECT_EQ(slots_after_resize(), 40);
  resize.set_automatic(true);
  EXPECT_EQ(slots_after_resize(), kMaxSlots);
}

}  // namespace
}  // namespace sluice
