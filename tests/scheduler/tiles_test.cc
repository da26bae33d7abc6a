#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "tests/scheduler/simulation.h"

namespace sluice {
namespace {

constexpr int kPad = 3;
constexpr int kMaxTileTokens = 48;

// A picture is a number, which is also its every byte. The model reads a token that depends on that
// number and on the place in the tile, where the scheduler has only pads.
int32_t Seen(int picture, int token) { return 100 + (37 * picture + token) % 800; }

struct Prompt {
  Prompt& Text(int kind, int count) {
    padded = padded + MakeTokens(kind, count);
    seen = seen + MakeTokens(kind, count);
    return *this;
  }
  Prompt& Picture(int picture, int rows = 6, int cols = 7) {
    proto::Tile& tile = tiles.emplace_back();
    tile.set_position(padded.size());
    tile.set_rows(rows);
    tile.set_cols(cols);
    tile.set_digest(std::to_string(picture));
    for (int token = 0; token < rows * cols; ++token) {
      padded.push_back(kPad);
      seen.push_back(Seen(picture, token));
    }
    return *this;
  }

  TokenList padded;
  TokenList seen;
  std::vector<proto::Tile> tiles;
};

// A scheduler, a simulated model with an encoder cache, and a worker that answers a step late.
class TileSimulation {
 public:
  TileSimulation(const Capacity& capacity, int cache_rows)
      : scheduler_(LimitsOf(capacity, cache_rows)), model_(capacity), rows_(cache_rows) {}

  void Submit(const Prompt& prompt, int max_tokens, uint64_t party = 0) {
    proto::Submit submit = MakeSubmit(prompts_.size(), prompt.padded, max_tokens);
    submit.mutable_tiles()->Add(prompt.tiles.begin(), prompt.tiles.end());
    submit.set_party(party);
    prompts_.push_back(prompt);
    replies_.emplace_back();
    expected_.push_back(
        ReferenceReply(MakeSubmit(0, prompt.seen, max_tokens), Capacity().vocab_size).tokens);
    scheduler_.Submit(submit);
  }

  void Step() {
    for (proto::Pixels& pixels : std::exchange(answers_, {})) scheduler_.AddPixels(pixels);
    std::optional<proto::StepPlan> plan;
    if (in_flight_.size() < 2) plan = scheduler_.Plan();
    if (plan) {
      for (proto::Span& span : *plan->mutable_spans()) Encode(span);
      in_flight_.push_back(model_.Run(*plan));
    } else if (!in_flight_.empty()) {
      model_.NoteCommitted(in_flight_.front().number());
      scheduler_.Commit(in_flight_.front());
      in_flight_.pop_front();
    }
    for (const auto& [worker, step] : scheduler_.TakeOutputs()) {
      for (const proto::SequenceOutput& output : step.sequences()) Take(output);
    }
  }

  void RunAndExpectReferenceReplies() {
    for (int steps = 0; steps < 100'000 && !scheduler_.idle(); ++steps) Step();
    EXPECT_TRUE(scheduler_.idle());
    EXPECT_EQ(replies_, expected_);
  }

  SimulatedModel& model() { return model_; }

  int tiles_sent = 0;
  int tiles_encoded = 0;

 private:
  static proto::ModelLimits LimitsOf(const Capacity& capacity, int cache_rows) {
    proto::ModelLimits limits = MakeLimits(capacity);
    limits.mutable_vision()->set_token_side(1);
    limits.mutable_vision()->set_max_tile_tokens(kMaxTileTokens);
    limits.mutable_vision()->set_cache_rows(cache_rows);
    return limits;
  }

  void Encode(proto::Span& span) {
    for (const proto::TileUse& tile : span.tiles()) {
      tiles_encoded += tile.rgb().empty() ? 0 : 1;
      for (int token = 0; std::cmp_less(token, tile.rows() * tile.cols()); ++token) {
        int32_t& row = rows_.at(tile.cache_row() + token);
        if (!tile.rgb().empty()) row = Seen(tile.rgb()[0], token);
        const int at = static_cast<int>(tile.position() - span.position()) + token;
        if (at >= 0 && at < span.token_ids_size()) span.set_token_ids(at, row);
      }
    }
  }

  void Take(const proto::SequenceOutput& output) {
    EXPECT_FALSE(output.has_failure()) << output.failure().message();
    TokenList& reply = replies_[output.request_id()];
    reply.insert(reply.end(), output.token_ids().begin(), output.token_ids().end());
    for (const uint32_t index : output.wanted_tiles()) {
      const proto::Tile& tile = prompts_[output.request_id()].tiles.at(index);
      proto::Pixels& pixels = answers_.emplace_back();
      pixels.set_request_id(output.request_id());
      pixels.set_tile(index);
      pixels.mutable_rgb()->assign(3 * tile.rows() * tile.cols(), std::stoi(tile.digest()));
      ++tiles_sent;
    }
  }

  Scheduler scheduler_;
  SimulatedModel model_;
  TokenList rows_;
  std::deque<proto::StepResult> in_flight_;
  std::vector<proto::Pixels> answers_;
  std::vector<Prompt> prompts_;
  std::vector<TokenList> replies_;
  std::vector<TokenList> expected_;
};

TEST(Tiles, TheNextTurnNeitherAsksForNorEncodesAnEarlierPicture) {
  TileSimulation simulation({.max_step_tokens = 20}, kMaxTileTokens);
  Prompt prompt;
  for (int turn = 1; turn <= 4; ++turn) {
    simulation.Submit(prompt.Picture(turn).Text(turn, 20), 3);
    simulation.RunAndExpectReferenceReplies();
    EXPECT_EQ(simulation.tiles_sent, turn);
    EXPECT_EQ(simulation.tiles_encoded, turn);
  }
}

TEST(Tiles, ChoicesAskForAPictureOnce) {
  TileSimulation simulation({}, kMaxTileTokens);
  for (int choice = 0; choice < 5; ++choice)
    simulation.Submit(Prompt().Picture(1).Text(1, 20), 3, /*party=*/1);
  simulation.RunAndExpectReferenceReplies();
  EXPECT_EQ(simulation.tiles_sent, 1);
}

TEST(Tiles, PicturesOfOneSizeShareNoPageWhereverTheyStart) {
  TileSimulation simulation({}, 4 * kMaxTileTokens);
  for (int before = 0; before <= kPageTokens; ++before) {
    for (const int picture : {1, 2}) {
      simulation.Submit(Prompt().Text(1, before).Picture(picture).Text(2, 20), 3);
      simulation.RunAndExpectReferenceReplies();
    }
  }
  EXPECT_EQ(simulation.tiles_encoded, 2);
}

TEST(Tiles, RepliesAreRightThroughChunksEvictionsPreemptionsAndDiscardedSteps) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    TileSimulation simulation({.num_blocks = 20,
                               .max_step_tokens = 9 + below(120),
                               .num_states = seed % 2 == 0 ? 0 : 14,
                               .speculation = {.mtp = seed % 3 == 0, .max_round_tokens = 9}},
                              kMaxTileTokens + below(60));
    for (int request = 0; request < 20; ++request) {
      Prompt prompt;
      for (int parts = below(4); parts >= 0; --parts) {
        const int picture = 1 + below(5);
        prompt.Text(below(2), 9 * below(3)).Picture(picture, 1 + picture, 8);
      }
      simulation.Submit(prompt, 1 + below(40));
      if (below(10) == 0) simulation.model().DiscardNextStep();
      for (int steps = below(8); steps > 0; --steps) simulation.Step();
    }
    simulation.RunAndExpectReferenceReplies();
  }
}

}  // namespace
}  // namespace sluice
