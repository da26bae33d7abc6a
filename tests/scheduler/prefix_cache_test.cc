#include "scheduler/cache/prefix_cache.h"

#include <gtest/gtest.h>

#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/scheduler/simulation.h"

namespace sluice {
namespace {

static_assert(!std::is_copy_constructible_v<Block> && !std::is_copy_assignable_v<Block>);
static_assert(!std::is_copy_constructible_v<PrefixTree::Lease>);

// A request that has computed all of `tokens`, or with `computes` off, has only found its hit.
struct Holder {
  Holder(PrefixCache& prefixes, const TokenList& tokens, bool computes = true,
         const std::string& salt = "")
      : request(Salted(MakeSubmit(0, tokens + TokenList{0}, 1), salt)), cache(prefixes, request) {
    if (!computes) return;
    cache.Start();
    span.set_position(cache.hit_length());
    cache.Plan(request.num_known(), false, span);
    cache.Publish(request.num_known());
    prefixes.EndStep();
  }

  static proto::Submit Salted(proto::Submit submit, const std::string& salt) {
    submit.set_cache_salt(salt);
    return submit;
  }

  Request request;
  SequenceCache cache;
  proto::Span span;
};

void Insert(PrefixCache& cache, const TokenList& tokens) { const Holder holder(cache, tokens); }

int HitLength(PrefixCache& cache, const TokenList& tokens, const std::string& salt = "") {
  return Holder(cache, tokens, false, salt).cache.hit_length();
}

TEST(BlockPool, HandsOutItsLowestFreeBlock) {
  BlockPool pool(8);
  std::vector<std::optional<Block>> blocks(5);
  for (auto& block : blocks) block = pool.Allocate();
  for (const int id : {3, 1, 4}) blocks[id].reset();
  for (const int id : {1, 3, 4, 5}) EXPECT_EQ(blocks.emplace_back(pool.Allocate())->id(), id);
}

TEST(BlockPool, AssigningOverABlockFreesItOnce) {
  BlockPool pool(2);
  {
    Block first = pool.Allocate();
    Block second = pool.Allocate();
    first = std::move(second);
    EXPECT_EQ(first.id(), 1);
    EXPECT_EQ(pool.num_free(), 1);
  }
  EXPECT_EQ(pool.num_free(), 2);
}

TEST(PrefixCache, MatchesWholePagesFromTheStart) {
  PrefixCache cache(MakeLimits({}));
  const TokenList tokens = MakeTokens(1, 48);
  Insert(cache, tokens);
  EXPECT_EQ(HitLength(cache, tokens + MakeTokens(2, 20)), 48);
  EXPECT_EQ(HitLength(cache, MakeTokens(1, 47)), 32);
  EXPECT_EQ(HitLength(cache, MakeTokens(1, 31) + MakeTokens(2, 17)), 16);
  EXPECT_EQ(HitLength(cache, TokenList(tokens.begin() + 16, tokens.end())), 0);
}

TEST(PrefixCache, APrefixIsFoundOnlyUnderItsOwnSalt) {
  PrefixCache cache(MakeLimits({}));
  const Holder holder(cache, MakeTokens(1, 48), true, "a");
  EXPECT_EQ(HitLength(cache, MakeTokens(1, 48), "a"), 48);
  EXPECT_EQ(HitLength(cache, MakeTokens(1, 48), "b"), 0);
  EXPECT_EQ(HitLength(cache, MakeTokens(1, 48)), 0);
}

// Waiting for the other's step would tell, by the delay, that the prompts agree.
TEST(PrefixCache, ARequestDoesNotWaitForAPrefixThatAnotherSaltComputes) {
  for (const auto& [salt, spans] : {std::pair{"", 1}, {"b", 2}}) {
    Simulation simulation({});
    simulation.Submit(MakeSubmit(1, MakeTokens(1, 100), 1));
    simulation.Submit(Holder::Salted(MakeSubmit(2, MakeTokens(1, 100), 1), salt));
    EXPECT_EQ(simulation.Launch().value().spans_size(), spans);
  }
}

TEST(PrefixCache, MergesADuplicatePageAndFreesItsBlock) {
  PrefixCache cache(MakeLimits({}));
  Holder late(cache, MakeTokens(1, 32), false);
  const Holder first(cache, MakeTokens(1, 32));
  late.cache.Start();
  EXPECT_EQ(cache.groups()[0]->num_held(), 6);
  late.cache.Publish(32);
  EXPECT_EQ(cache.groups()[0]->num_held(), 4) << "two shared pages, and each one's last token";
}

TEST(PrefixCache, EvictsTheLeastRecentlyUsedLeafAndNothingLeased) {
  PrefixCache cache(MakeLimits({.num_blocks = 8}));
  const Holder leased(cache, MakeTokens(1, 32));
  Insert(cache, MakeTokens(2, 32));
  Insert(cache, MakeTokens(3, 32));
  ASSERT_EQ(HitLength(cache, MakeTokens(2, 32)), 32);
  CacheGroup& kv = *cache.groups()[0];
  EXPECT_EQ(kv.available(), 5);

  const Block free = kv.Allocate();
  const Block evicted = kv.Allocate();
  EXPECT_EQ(HitLength(cache, MakeTokens(1, 32)), 32);
  EXPECT_EQ(HitLength(cache, MakeTokens(2, 32)), 32);
  EXPECT_EQ(HitLength(cache, MakeTokens(3, 32)), 16);
}

TEST(PrefixCache, ForgottenPagesAreNeverFoundButStayLeased) {
  PrefixCache cache(MakeLimits({.num_blocks = 5}));
  {
    const Holder holder(cache, MakeTokens(1, 32));
    cache.tree().Forget({}, MakeTokens(1, 32));
    EXPECT_EQ(HitLength(cache, MakeTokens(1, 32)), 0);
    EXPECT_EQ(cache.groups()[0]->available(), 2);
  }
  Insert(cache, MakeTokens(1, 64));
  EXPECT_EQ(HitLength(cache, MakeTokens(1, 64)), 64);
}

TEST(PrefixCache, FreesAVeryLongPathWithoutOverflowingTheStack) {
  constexpr int kPages = 250'000;
  PrefixCache cache(MakeLimits({.num_blocks = kPages + 1}));
  Insert(cache, MakeTokens(1, kPages * kPageTokens));
  EXPECT_EQ(cache.groups()[0]->num_idle(), kPages);
}

TEST(PrefixCache, AHitEndsWhereABlockOfEveryGroupDoes) {
  PrefixCache cache(MakeLimits({.long_block_tokens = 128}));
  Insert(cache, MakeTokens(1, 300));
  EXPECT_EQ(HitLength(cache, MakeTokens(1, 300)), 256);
  EXPECT_EQ(HitLength(cache, MakeTokens(1, 255)), 128);
}

// Checkpoints after 32 and then after 16 of 48 tokens, and one free state.
class Checkpoints : public testing::Test {
 protected:
  Checkpoints() {
    Insert(cache, tokens);
    states.EvictIdle(0);
    for (const int pages : {2, 1})
      states.Insert(*cache.tree().Match({}, tokens)[pages - 1], states.Allocate()).claims = 1;
  }

  Hit Find() { return cache.FindHit(cache.tree().Match({}, tokens)); }

  const TokenList tokens = MakeTokens(1, 48);
  PrefixCache cache{MakeLimits({.max_sequences = 1, .num_states = 3})};
  CacheGroup& states = *cache.groups()[1];
};

TEST_F(Checkpoints, AHitEndsAtTheLastOne) {
  EXPECT_EQ(Find().length, 32);
  EXPECT_EQ(Find().matched, 48);
}

TEST_F(Checkpoints, TheOldestIsEvictedAndItsKvBlocksStay) {
  const Block free = states.Allocate();
  const Block evicted = states.Allocate();
  EXPECT_EQ(Find().length, 16);
  EXPECT_EQ(Find().matched, 48);
}

TEST_F(Checkpoints, OneThatAStepReadsStaysUntilTheStepIsPlanned) {
  Holder reader(cache, tokens, false);
  reader.cache.Start();
  const Block evicted = states.Allocate();
  EXPECT_EQ(Find().length, 32);
  EXPECT_EQ(states.available(), 0);
  cache.EndStep();
  EXPECT_EQ(states.available(), 1);
}

TEST(RollingCheckpoint, OneThatAnotherRequestHasReadStays) {
  Simulation simulation({.num_states = 40});
  const TokenList prompt = MakeTokens(1, 10);
  const Client& first = simulation.Submit(MakeSubmit(1, prompt, 200));
  while (first.reply.tokens.size() < 30) simulation.Step();
  const TokenList branch = prompt + first.reply.tokens + MakeTokens(2, 3);
  EXPECT_EQ(simulation.Run(MakeSubmit(2, branch, 1)).cached_tokens, 32);
  EXPECT_EQ(simulation.Run(MakeSubmit(3, branch, 1)).cached_tokens, 32);
}

}  // namespace
}  // namespace sluice
