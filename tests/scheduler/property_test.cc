// Random sequences of events on engines of random sizes. The simulated model checks each plan
// against the limits and the contract, and the simulation checks each reply against the reference.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "scheduler/page.h"
#include "tests/scheduler/simulation.h"

namespace sluice {
namespace {

constexpr int kSeeds = 150;
constexpr int kEvents = 1500;
// With few tokens, unrelated replies often stop early and share pages.
constexpr int kVocabSize = 24;
constexpr int kMaxDepth = 3;

struct Scenario {
  bool hybrid;
  bool faults;
};

class RandomRun {
 public:
  RandomRun(int seed, Scenario scenario)
      : random_(seed),
        scenario_(scenario),
        capacity_(RandomCapacity()),
        depth_(Between(1, kMaxDepth)),
        simulation_(capacity_, depth_) {}

  void Play() {
    for (int event = 0; event < kEvents; ++event) RandomEvent();
    simulation_.RunUntilIdle();
    simulation_.ExpectReferenceReplies();
    if (scenario_.faults) return;
    ExpectEveryBlockIsStillThere();
    for (const auto& [id, client] : simulation_.clients()) EXPECT_FALSE(client.failure) << id;
  }

  Simulation& simulation() { return simulation_; }

 private:
  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool OneIn(int chances) { return Between(1, chances) == 1; }
  int max_context() const { return capacity_.num_blocks * kPageTokens; }

  Capacity RandomCapacity() {
    const int sequences = Between(1, 8);
    const int spare_states = OneIn(2) ? 2 : Between(3, 20);
    return {.num_blocks = OneIn(4) ? Between(1, 60) : Between(6, 16),
            .max_sequences = sequences,
            .max_step_tokens = OneIn(3) ? kPageTokens * Between(1, 16) : Between(3, 80),
            .max_logit_rows = sequences + Between(0, 30),
            .num_states = scenario_.hybrid ? sequences + spare_states : 0,
            .vocab_size = kVocabSize};
  }

  void RandomEvent() {
    const Scheduler& scheduler = simulation_.scheduler();
    if (OneIn(12) && scheduler.load().waiting() < 6) {
      SubmitRandomRequests();
    } else if (OneIn(40) && next_id_ > 0) {
      simulation_.Cancel(Between(std::max(next_id_ - 12, 0), next_id_ - 1));
    } else if (scenario_.faults && OneIn(60)) {
      simulation_.model().InjectFault();
    } else if (scheduler.steps_in_flight() < depth_ && !OneIn(4)) {
      LaunchAndExpectProgress();
    } else if (scheduler.steps_in_flight() > 0) {
      simulation_.Commit();
    }
  }

  // Mostly a cut of an earlier conversation with a new end, as chat clients send.
  TokenList RandomPrompt() {
    TokenList prompt;
    if (next_id_ > 0 && !OneIn(5)) {
      const Client& earlier =
          simulation_.clients().at(next_id_ - Between(1, std::min(next_id_, 8)));
      prompt.assign(earlier.submit.prompt_ids().begin(), earlier.submit.prompt_ids().end());
      prompt = prompt + earlier.reply.tokens;
      if (OneIn(2)) prompt.resize(Between(0, static_cast<int>(prompt.size())));
    }
    for (int i = Between(prompt.empty() ? 1 : 0, 50); i > 0; --i) {
      prompt.push_back(Between(0, kVocabSize - 1));
    }
    int length = std::min(static_cast<int>(prompt.size()), max_context());
    if (OneIn(4) && length >= kPageTokens) length = RoundDownToPage(length);
    prompt.resize(length);
    return prompt;
  }

  void SubmitRandomRequests() {
    const TokenList prompt = RandomPrompt();
    const int length = static_cast<int>(prompt.size());
    const int max_tokens =
        std::min(OneIn(5) ? Between(0, 2) : Between(3, 90), max_context() - length);
    proto::Submit submit = MakeSubmit(0, prompt, max_tokens);
    submit.set_tokenizer(Between(0, 2));
    submit.set_score_prompt(OneIn(5));
    if (OneIn(3)) submit.add_stop_token_ids(Between(0, kVocabSize - 1));
    for (int at = Between(1, 60); at <= length; at += Between(1, 30)) submit.add_boundaries(at);
    proto::Sampling& sampling = *submit.mutable_sampling();
    if (OneIn(2)) sampling.set_temperature(1);
    if (OneIn(2)) sampling.set_presence_penalty(1);
    if (OneIn(2)) sampling.set_top_logprobs(0);
    for (int choices = OneIn(4) ? Between(2, 4) : 1; choices > 0; --choices) {
      submit.set_request_id(next_id_);
      sampling.set_seed(next_id_++);
      simulation_.Submit(submit);
    }
  }

  // The oldest open request misses a step only while steps of its own are in flight. As each
  // request becomes the oldest in turn, none can starve.
  void LaunchAndExpectProgress() {
    const std::optional<proto::StepPlan> plan = simulation_.Launch();
    if (!plan) return;
    while (!simulation_.clients().at(oldest_).open()) {
      ++oldest_;
      steps_missed_ = 0;
    }
    const bool served = std::ranges::any_of(plan->spans(), [&](const proto::Span& span) {
      return simulation_.model().SeedOf(span.slot()) == oldest_;
    });
    steps_missed_ = served ? 0 : steps_missed_ + 1;
    EXPECT_LT(steps_missed_, depth_) << "request " << oldest_;
  }

  // Only with no block lost does a request of the whole context fit.
  void ExpectEveryBlockIsStillThere() {
    const Client& client = simulation_.Run(MakeSubmit(next_id_, TokenList(max_context() - 1), 1));
    EXPECT_EQ(client.reply.tokens, ReferenceReply(client.submit, kVocabSize).tokens);
  }

  std::mt19937 random_;
  Scenario scenario_;
  Capacity capacity_;
  int depth_;
  Simulation simulation_;
  int next_id_ = 0;
  uint64_t oldest_ = 0;
  int steps_missed_ = 0;
};

void PlayAllSeeds(Scenario scenario) {
  uint64_t preemptions = 0;
  int hits = 0;
  int failures = 0;
  for (int seed = 0; seed < kSeeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    RandomRun run(seed, scenario);
    try {
      run.Play();
    } catch (const std::logic_error& error) {
      FAIL() << "broken: " << error.what();
    }
    preemptions += run.simulation().scheduler().load().preemptions();
    for (const auto& [id, client] : run.simulation().clients()) {
      hits += client.cached_tokens > 0 ? 1 : 0;
      failures += client.failure ? 1 : 0;
    }
  }
  // The runs must reach the hard cases.
  EXPECT_GT(preemptions, kSeeds / 2);
  EXPECT_GT(hits, kSeeds);
  EXPECT_EQ(failures > 0, scenario.faults);
}

TEST(AnyEvents, KeepDenseRepliesExactWithoutLeakOrStarvation) {
  PlayAllSeeds({.hybrid = false, .faults = false});
}

TEST(AnyEvents, KeepHybridRepliesExactWithoutLeakOrStarvation) {
  PlayAllSeeds({.hybrid = true, .faults = false});
}

TEST(AnyEvents, KeepNansOutOfDenseRepliesAndTheCache) {
  PlayAllSeeds({.hybrid = false, .faults = true});
}

TEST(AnyEvents, KeepNansOutOfHybridRepliesAndTheCache) {
  PlayAllSeeds({.hybrid = true, .faults = true});
}

}  // namespace
}  // namespace sluice
