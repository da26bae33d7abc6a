#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "tests/scheduler/simulation.h"

namespace sluice {
namespace {

struct Seen {
  TokenList accepted;
  std::set<size_t> masked_at;
};

// Forbids nothing, but claims that it may from token `first` on, and fails at token `last`.
class WatchingFilter : public TokenFilter {
 public:
  explicit WatchingFilter(Seen& seen, size_t first = 0, size_t last = SIZE_MAX)
      : seen_(&seen), first_(first), last_(last) {}

  bool MayForbid(int unseen) const override { return seen_->accepted.size() + unseen >= first_; }
  void FillMask(std::span<uint32_t> mask) override {
    if (seen_->accepted.size() == last_) throw std::runtime_error("dead end");
    seen_->masked_at.insert(seen_->accepted.size());
    std::ranges::fill(mask, ~0U);
  }
  void Accept(int32_t token) override { seen_->accepted.push_back(token); }

 private:
  Seen* seen_;
  size_t first_;
  size_t last_;
};

TEST(Filter, SeesEachTokenOnceThroughPreemptionsAndDiscardedSteps) {
  constexpr int kRequests = 8;
  constexpr int kTokens = 60;
  Simulation simulation({.num_blocks = 16, .max_step_tokens = 32});
  std::vector<Seen> seen(kRequests);
  for (int id = 0; id < kRequests; ++id) {
    simulation.Submit(MakeSubmit(id, MakeTokens(id, 20), kTokens),
                      std::make_unique<WatchingFilter>(seen[id], /*first=*/5 * id));
  }
  for (int step = 1; !simulation.scheduler().idle(); ++step) {
    if (step % 37 == 0) simulation.model().DiscardNextStep();
    simulation.Step();
  }
  EXPECT_GT(simulation.scheduler().load().preemptions(), 0);
  simulation.ExpectReferenceReplies();
  for (int id = 0; id < kRequests; ++id) {
    const TokenList& reply = simulation.clients().at(id).reply.tokens;
    EXPECT_EQ(seen[id].accepted, TokenList(reply.begin(), reply.end() - 1));
    EXPECT_EQ(*seen[id].masked_at.begin(), 5 * id);
    EXPECT_EQ(seen[id].masked_at.size(), kTokens - 5 * id);
  }
}

TEST(Filter, DeadEndFailsItsRequestAlone) {
  Simulation simulation({});
  Seen seen;
  const Client& stuck = simulation.Submit(MakeSubmit(1, MakeTokens(1, 20), 9),
                                          std::make_unique<WatchingFilter>(seen, 0, /*last=*/3));
  const Client& bystander = simulation.Run(MakeSubmit(2, MakeTokens(2, 20), 9));
  EXPECT_THAT(stuck.failure.value().message(), testing::HasSubstr("dead end"));
  EXPECT_EQ(stuck.reply.tokens.size(), 3);
  EXPECT_EQ(bystander.reply.tokens.size(), 9);
}

}  // namespace
}  // namespace sluice
