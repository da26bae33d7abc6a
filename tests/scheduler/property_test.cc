// Random sequences of events on engines of random sizes. The simulated model checks each plan
// against the limits and the contract, and the simulation checks each reply against the reference.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "scheduler/page.h"
#include "tests/scheduler/simulation.h"

namespace sluice {
namespace {

constexpr int kSeeds = 100;
constexpr int kEvents = 1500;
// With few tokens, unrelated replies often stop early and share pages.
constexpr int kVocabSize = 24;
constexpr int kMaxDepth = 3;

enum class Model { kDense, kHybrid, kWindowed, kFiveGroups };

struct Scenario {
  Model model;
  bool faults = false;
  bool elastic = false;
  bool discards = false;
  bool rounds = false;
  bool host_cache = false;
  bool turns = false;  // Requests have priorities, and choices make parties.
  bool trades = false;
  bool stages = false;
};

class RandomRun {
 public:
  RandomRun(int seed, Scenario scenario)
      : random_(seed),
        scenario_(scenario),
        capacity_(RandomCapacity()),
        depth_(scenario.stages ? capacity_.stages : Between(1, kMaxDepth)),
        simulation_(capacity_, depth_) {}

  void Play() {
    // It takes longer to fill long blocks.
    const int events = capacity_.long_block_tokens > 0 ? 2 * kEvents : kEvents;
    for (int event = 0; event < events; ++event) RandomEvent();
    simulation_.RunUntilIdle();
    simulation_.ExpectReferenceReplies();
    ExpectEveryResizeTookEffect();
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
    const bool five = scenario_.model == Model::kFiveGroups;
    Capacity capacity{
        .num_blocks = (OneIn(4) ? Between(1, 60) : Between(6, 16)) * (five ? 3 : 1),
        .max_sequences = sequences,
        .max_step_tokens = OneIn(3) ? kPageTokens * Between(1, 16) : Between(3, 80),
        .max_logit_rows = sequences + Between(0, 30),
        .num_states = five || scenario_.model == Model::kHybrid ? sequences + spare_states : 0,
        .vocab_size = kVocabSize};
    if (five || scenario_.model == Model::kWindowed) {
      capacity.window = OneIn(2) ? kPageTokens * Between(1, 4) : Between(1, 70);
      if (OneIn(2)) capacity.spare_window_blocks = Between(0, 8);
    }
    if (five) {
      capacity.long_block_tokens = 128;
      capacity.second_window = Between(1, 150);
    }
    for (Capacity::Elastic& pool : capacity.elastic) {
      if (scenario_.elastic && !OneIn(6)) pool = {.step = Between(1, 4), .idle = Between(0, 8)};
    }
    if (scenario_.rounds) {
      const bool mtp = !OneIn(3);
      capacity.speculation = {mtp, !mtp || OneIn(2), OneIn(3) ? 0 : Between(1, kMaxDrafts),
                              std::min(capacity.max_logit_rows, capacity.max_step_tokens)};
      capacity.percent_right = Between(0, 100);
      if (!mtp || OneIn(3)) capacity.vocab_size = 2;  // For the lookup to be right.
    }
    if (scenario_.host_cache) {
      for (int& blocks : capacity.host_blocks) blocks = OneIn(5) ? Between(1, 4) : Between(5, 100);
      capacity.transfer_steps = OneIn(5) ? 0 : Between(1, 12);
    }
    if (scenario_.trades) {
      for (Capacity::Share& share : capacity.shares) share = {Between(1, 6), Between(1, 4)};
      if (capacity.num_states > 0) capacity.num_states = Between(3, capacity.num_states);
    }
    if (scenario_.stages) {
      capacity.stages = Between(2, 4);
      capacity.least_chunk_tokens = Between(1, 40);
    }
    return capacity;
  }

  void RandomEvent() {
    const Scheduler& scheduler = simulation_.scheduler();
    if (OneIn(12) && scheduler.load().waiting() < 6) {
      SubmitRandomRequests();
    } else if (OneIn(40) && next_id_ > 0) {
      simulation_.Cancel(Between(std::max(next_id_ - 12, 0), next_id_ - 1));
    } else if (scenario_.faults && OneIn(60)) {
      simulation_.model().InjectFault();
    } else if (scenario_.discards && OneIn(30)) {
      simulation_.model().DiscardNextStep();
    } else if (scenario_.elastic && OneIn(50)) {
      ResizeAtRandom();
    } else if (scheduler.steps_in_flight() < depth_ && !OneIn(4)) {
      LaunchAndExpectProgress();
    } else if (scheduler.steps_in_flight() > 0) {
      simulation_.Commit();
    }
  }

  void ResizeAtRandom() {
    const int group = Between(0, 5);
    const int blocks = Between(0, 12);
    proto::Resize resize = MakeResize(++resizes_, group, blocks);
    resize.set_automatic(OneIn(2));
    if (resize.automatic()) pins_.clear();
    pins_[group] = blocks;
    simulation_.scheduler().Resize(resize);
  }

  void ExpectEveryResizeTookEffect() {
    EXPECT_EQ(simulation_.scheduler().load().resized(), resizes_);
    const proto::ModelLimits limits = MakeLimits(capacity_);
    for (const auto& [group, blocks] : pins_) {
      if (group >= limits.cache_groups_size() || scenario_.trades) continue;
      const int all = static_cast<int>(limits.cache_groups(group).num_blocks());
      const int step = capacity_.elastic.at(group).step;
      EXPECT_EQ(simulation_.model().memory().size(group),
                step == 0 ? all : std::min((blocks + step - 1) / step * step, all));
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
    const int most_added = 50 + (OneIn(3) ? capacity_.long_block_tokens : 0);
    for (int i = Between(prompt.empty() ? 1 : 0, most_added); i > 0; --i) {
      prompt.push_back(Between(0, capacity_.vocab_size - 1));
    }
    int length = std::min(static_cast<int>(prompt.size()), max_context());
    if (OneIn(4) && length >= kPageTokens) length = RoundDown(length, kPageTokens);
    prompt.resize(length);
    return prompt;
  }

  void SubmitRandomRequests() {
    const TokenList prompt = RandomPrompt();
    const int length = static_cast<int>(prompt.size());
    const int max_tokens =
        std::min(OneIn(5) ? Between(0, 2) : Between(3, 90 + 2 * capacity_.long_block_tokens),
                 max_context() - length);
    proto::Submit submit = MakeSubmit(0, prompt, max_tokens);
    submit.set_tokenizer(Between(0, 2));
    if (OneIn(6)) submit.set_cache_salt("another tenant");
    submit.set_score_prompt(OneIn(5));
    if (OneIn(3)) submit.add_stop_token_ids(Between(0, capacity_.vocab_size - 1));
    for (int at = Between(1, 60); at <= length; at += Between(1, 30)) submit.add_boundaries(at);
    proto::Sampling& sampling = *submit.mutable_sampling();
    if (OneIn(2)) sampling.set_temperature(1);
    if (OneIn(2)) sampling.set_presence_penalty(1);
    if (OneIn(2)) sampling.set_top_logprobs(0);
    if (scenario_.turns) {
      submit.set_party(next_id_ + 1);
      submit.set_priority(Between(-1, 1));
    }
    for (int choices = OneIn(4) ? Between(2, 4) : 1; choices > 0; --choices) {
      submit.set_request_id(next_id_);
      sampling.set_seed(next_id_++);
      simulation_.Submit(submit);
    }
  }

  // Among equals, the oldest open request, once it runs, misses a step only while steps of its own
  // are in flight, or other micro-batches have their turn. fairness_test.cc has the bounds on its
  // wait.
  void LaunchAndExpectProgress() {
    const std::optional<proto::StepPlan> plan = simulation_.Launch();
    if (!plan || plan->spans().empty()) return;
    while (!simulation_.clients().at(oldest_).open()) {
      ++oldest_;
      steps_missed_ = 0;
    }
    const bool served = std::ranges::any_of(plan->spans(), [&](const proto::Span& span) {
      return simulation_.model().SeedOf(span.slot()) == oldest_;
    });
    if (served) started_ = oldest_;
    steps_missed_ = served || started_ != oldest_ ? 0 : steps_missed_ + 1;
    if (scenario_.turns || scenario_.discards || scenario_.host_cache) return;
    EXPECT_LT(steps_missed_, depth_ + capacity_.stages - 1) << "request " << oldest_;
  }

  // Only with no block lost does a request of the whole context fit.
  void ExpectEveryBlockIsStillThere() {
    const Client& client = simulation_.Run(MakeSubmit(next_id_, TokenList(max_context() - 1), 1));
    EXPECT_EQ(client.reply.tokens, ReferenceReply(client.submit, capacity_.vocab_size).tokens);
  }

  std::mt19937 random_;
  Scenario scenario_;
  Capacity capacity_;
  int depth_;
  Simulation simulation_;
  int next_id_ = 0;
  uint64_t oldest_ = 0;
  std::optional<uint64_t> started_;
  int steps_missed_ = 0;
  uint64_t resizes_ = 0;
  std::map<int, int> pins_;
};

void PlayAllSeeds(Scenario scenario) {
  uint64_t preemptions = 0;
  int hits = 0;
  int failures = 0;
  int moves = 0;
  uint64_t from_mtp = 0;
  uint64_t looked_up = 0;
  uint64_t restored = 0;
  for (int seed = 0; seed < kSeeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    RandomRun run(seed, scenario);
    try {
      run.Play();
    } catch (const std::logic_error& error) {
      FAIL() << "broken: " << error.what();
    }
    moves += run.simulation().model().memory().num_moves();
    preemptions += run.simulation().scheduler().load().preemptions();
    const proto::SpeculationCounts counts = run.simulation().scheduler().load().speculation();
    restored += run.simulation().scheduler().load().restored_tokens();
    from_mtp += counts.mtp().accepted();
    looked_up += counts.lookup().accepted();
    for (const auto& [id, client] : run.simulation().clients()) {
      hits += client.cached_tokens > 0 ? 1 : 0;
      failures += client.failure ? 1 : 0;
    }
  }
  // The runs must reach the hard cases.
  EXPECT_GT(preemptions, kSeeds / 2);
  EXPECT_GT(hits, kSeeds);
  EXPECT_EQ(failures > 0, scenario.faults);
  EXPECT_EQ(moves > kSeeds,
            scenario.elastic || (scenario.trades && scenario.model != Model::kDense));
  EXPECT_EQ(std::min(from_mtp, looked_up) > 10 * kSeeds, scenario.rounds);
  EXPECT_EQ(restored > kSeeds * kPageTokens, scenario.host_cache);
}

class AnyEvents : public testing::TestWithParam<Model> {};

TEST_P(AnyEvents, KeepRepliesExactWithoutLeakOrStarvation) { PlayAllSeeds({.model = GetParam()}); }

TEST_P(AnyEvents, KeepNansOutOfRepliesAndTheCache) {
  PlayAllSeeds({.model = GetParam(), .faults = true});
}

TEST_P(AnyEvents, KeepRepliesExactWhilePoolsGrowAndShrink) {
  PlayAllSeeds({.model = GetParam(), .elastic = true});
}

TEST_P(AnyEvents, KeepDiscardedStepsOutOfRepliesAndTheCache) {
  PlayAllSeeds({.model = GetParam(), .discards = true});
}

TEST_P(AnyEvents, KeepRepliesExactWhenAllOfThatHappens) {
  PlayAllSeeds({.model = GetParam(), .faults = true, .elastic = true, .discards = true});
}

TEST_P(AnyEvents, KeepRepliesExactInRounds) { PlayAllSeeds({.model = GetParam(), .rounds = true}); }

TEST_P(AnyEvents, KeepRepliesExactInRoundsWhenAllOfThatHappens) {
  PlayAllSeeds(
      {.model = GetParam(), .faults = true, .elastic = true, .discards = true, .rounds = true});
}

TEST_P(AnyEvents, KeepRepliesExactWhenRequestsTakeTurns) {
  PlayAllSeeds({.model = GetParam(), .turns = true});
}

TEST_P(AnyEvents, KeepRepliesExactWhenTransfersEndLate) {
  PlayAllSeeds({.model = GetParam(), .host_cache = true});
}

TEST_P(AnyEvents, KeepRepliesExactThroughTheHostWhenAllOfThatHappens) {
  PlayAllSeeds({.model = GetParam(),
                .faults = true,
                .elastic = true,
                .discards = true,
                .rounds = true,
                .host_cache = true,
                .turns = true});
}

TEST_P(AnyEvents, KeepRepliesExactWhilePoolsTradeMemory) {
  PlayAllSeeds({.model = GetParam(), .trades = true});
}

TEST_P(AnyEvents, KeepRepliesExactWhilePoolsTradeAndAllOfThatHappens) {
  PlayAllSeeds({.model = GetParam(),
                .faults = true,
                .elastic = true,
                .discards = true,
                .rounds = true,
                .host_cache = true,
                .turns = true,
                .trades = true});
}

TEST_P(AnyEvents, KeepRepliesExactInAPipelineWithoutStarvation) {
  PlayAllSeeds({.model = GetParam(), .stages = true});
}

TEST_P(AnyEvents, KeepRepliesExactInAPipelineWhenAllOfThatHappens) {
  PlayAllSeeds({.model = GetParam(),
                .faults = true,
                .elastic = true,
                .discards = true,
                .rounds = true,
                .host_cache = true,
                .turns = true,
                .trades = true,
                .stages = true});
}

INSTANTIATE_TEST_SUITE_P(Models, AnyEvents,
                         testing::Values(Model::kDense, Model::kHybrid, Model::kWindowed,
                                         Model::kFiveGroups),
                         [](const testing::TestParamInfo<Model>& info) {
                           if (info.param == Model::kFiveGroups) return "FiveGroups";
                           if (info.param == Model::kWindowed) return "Windowed";
                           return info.param == Model::kHybrid ? "Hybrid" : "Dense";
                         });

}  // namespace
}  // namespace sluice
