#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/paged_rows.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

using Sequences = std::vector<Continuation>;

size_t IndexOf(Side side) { return static_cast<size_t>(side); }

// Rows that are computed in FP32, and rounded once.
Tolerance OfStoredRows(const Trial& trial) {
  return {.of_row = 0x1p-16F, .of_element = 2 * trial.rounding()};
}

struct StoreCase {
  int cols;
  int normed_cols;
  bool layer_norm;
  int rope_dim;
};

void CheckStore(Trial& trial, const StoreCase& c, const Sequences& sequences) {
  Random& random = trial.random();
  const PagedBatch batch(trial, sequences);
  const int stride = c.cols + 40;
  Twin& input = trial.AddFloats("input", random.Bells(batch.num_tokens() * stride, 0.1F, 0.1F),
                                trial.native());
  Twin& scale = trial.Add("norm", random.Bells(c.normed_cols, 0.3F, 1));
  Twin& bias = trial.Add("bias", random.Bells(c.layer_norm ? c.normed_cols : 0));
  const auto ropes = batch.AddRope(c.rope_dim);
  const PagedBatch::Rows rows = batch.AddRows("rows", c.cols, 1, /*filled=*/false);
  const auto op = [&](Side side) {
    return StoreRowsOp{.batch = batch.On(side),
                       .input = {input.On(side), trial.native(), batch.num_tokens(), stride},
                       .first_col = 24,
                       .normed_cols = c.normed_cols,
                       .norm = {scale.On<float>(side), 0.003F},
                       .bias = bias.On<float>(side),
                       .rope = ropes.at(IndexOf(side)),
                       .rows = rows.On(side)};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  ExpectClose(rows.data, trial.native(), {c.cols}, OfStoredRows(trial));
}

struct PoolCase {
  int cols;
  int pool_tokens;
  bool overlaps;
  int rope_dim;  // With a rope it is normed too.
};

void CheckPool(Trial& trial, const PoolCase& c, const Sequences& sequences) {
  Random& random = trial.random();
  const PagedBatch batch(trial, sequences);
  const int width = c.overlaps ? 2 * c.cols : c.cols;
  const PagedBatch::Rows tokens = batch.AddRows("tokens", 8 + 2 * width, 1, /*filled=*/true);
  const PagedBatch::Rows pools = batch.AddRows("pools", c.cols, c.pool_tokens, /*filled=*/false);
  Twin& bias = trial.Add("gate_bias", random.Bells(c.pool_tokens * width));
  Twin& scale = trial.Add("norm", random.Bells(c.rope_dim > 0 ? c.cols : 0, 0.3F, 1));
  const auto ropes = batch.AddRope(c.rope_dim);
  const auto op = [&](Side side) {
    return PoolOp{.batch = batch.On(side),
                  .tokens = tokens.On(side),
                  .first_col = 8,
                  .pool_tokens = c.pool_tokens,
                  .overlaps = c.overlaps,
                  .gate_bias = bias.On<float>(side),
                  .norm = {scale.On<float>(side), 0.01F},
                  .rope = ropes.at(IndexOf(side)),
                  .pools = pools.On(side)};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference), trial.native());
  ExpectClose(pools.data, trial.native(), {c.cols}, OfStoredRows(trial));
}

struct IndexCase {
  int heads;
  int dim;
  int top_k;
  int rope_dim = 0;
  bool tied = false;  // Scores are small integers, so they are exact, and many are equal.
};

// Rounding may swap pools whose scores are nearly equal, and no others.
void ExpectBest(const std::vector<double>& scores, std::span<const int32_t> picks, double rounding,
                int row, Faults& faults) {
  const auto is_valid = [&](int32_t pool) { return pool >= 0 && pool < std::ssize(scores); };
  if (!std::ranges::all_of(picks, is_valid) ||
      std::ranges::adjacent_find(picks, std::greater_equal()) != picks.end())
    return faults.Add(fmt::format("picks[{}] are not valid and ascending", row));
  double worst_picked = std::numeric_limits<double>::infinity();
  double best_left = -worst_picked;
  for (int pool = 0; pool < std::ssize(scores); ++pool) {
    if (std::ranges::binary_search(picks, pool)) {
      worst_picked = std::min(worst_picked, scores[pool]);
    } else {
      best_left = std::max(best_left, scores[pool]);
    }
  }
  const double squares = std::transform_reduce(scores.begin(), scores.end(), scores.begin(), 0.0);
  if (best_left - worst_picked >
      4 * rounding * std::sqrt(squares / static_cast<double>(scores.size())))
    faults.Add(fmt::format("picks[{}] have a score of {}, but leave one of {}", row, worst_picked,
                           best_left));
}

void CheckIndex(Trial& trial, const IndexCase& c, const Sequences& sequences) {
  constexpr int kPoolTokens = 4;
  const PagedBatch batch(trial, sequences);
  const int tokens = batch.num_tokens();
  const auto add_rows = [&](const char* name, int cols) -> Twin& {
    std::vector<float> values = trial.random().Bells(tokens * cols);
    for (float& value : values) value = c.tied ? std::trunc(value) : value;
    return trial.AddFloats(name, values, trial.native());
  };
  Twin& queries = add_rows("queries", c.heads * c.dim);
  Twin& weights = add_rows("weights", 16 + c.heads);
  const PagedBatch::Rows keys = batch.AddRows("keys", c.dim, kPoolTokens, /*filled=*/true, c.tied);
  const auto ropes = batch.AddRope(c.rope_dim);
  Twin& picks = trial.AddPoison("picks", sizeof(int32_t) * tokens * c.top_k);
  const auto op = [&](Side side) {
    return IndexOp{.batch = batch.On(side),
                   .queries = {queries.On(side), trial.native(), tokens, c.heads * c.dim},
                   .num_heads = c.heads,
                   .rope = ropes.at(IndexOf(side)),
                   .weights = {weights.On(side), trial.native(), tokens, 16 + c.heads},
                   .keys = keys.On(side),
                   .pool_tokens = kPoolTokens,
                   .max_pools = batch.longest() / kPoolTokens,
                   .top_k = c.top_k,
                   .picks = picks.On<int32_t>(side)};
  };
  trial.RunOnDevice(op(Side::kDevice));
  if (c.tied) reference::Run(op(Side::kReference));
  const auto actual = picks.Read<int32_t>(Side::kDevice);
  Faults faults;
  for (int row = 0; row < tokens; ++row) {
    const std::vector<double> scores = reference::IndexScores(op(Side::kReference), row);
    const auto own =
        std::span(actual).subspan(row * c.top_k, std::min<size_t>(c.top_k, scores.size()));
    ExpectBest(scores, own, trial.rounding(), row, faults);
    if (c.tied &&
        !std::equal(own.begin(), own.end(), picks.On<int32_t>(Side::kReference) + row * c.top_k))
      faults.Add(fmt::format("picks[{}] are not the earliest among equals", row));
  }
  faults.ThrowIfAny();
}

struct AttentionCase {
  const char* name;
  int heads;
  int cols;
  int value_dim = cols;
  int rope_dim = 0;  // With a rope it has norms and sinks too.
  int window = 0;
  int pool_tokens = 0;
  bool has_pools = false;
  int top_k = 0;
  int first_position = 0;
};

std::vector<int32_t> MakePicks(const AttentionCase& c, const Batch& batch, Random& random) {
  std::vector<int32_t> picks;
  for (int row = 0; row < batch.num_tokens && c.top_k > 0; ++row) {
    std::vector<int32_t> own = random.Permutation((PositionOf(batch, row) + 1) / c.pool_tokens);
    own.resize(c.top_k, INT32_MAX);
    std::ranges::sort(own);
    picks.insert(picks.end(), own.begin(), own.end());
  }
  return picks;
}

void CheckAttention(Trial& trial, const AttentionCase& c, const Sequences& sequences) {
  Random& random = trial.random();
  const PagedBatch batch(trial, sequences);
  const int tokens = batch.num_tokens();
  const FloatType native = trial.native();
  const bool normed = c.rope_dim > 0;
  Twin& queries = trial.AddFloats(
      "queries", random.Bells(tokens * c.heads * c.cols, normed ? 0.2F : 1), native);
  Twin& sinks = trial.Add("sinks", random.Bells(normed ? c.heads : 0, 2, 3));
  Twin& picks = trial.Add("picks", MakePicks(c, batch.On(Side::kReference), random));
  const auto ropes = batch.AddRope(c.rope_dim);
  const PagedBatch::Rows rows = batch.AddRows("tokens", c.cols, 1, /*filled=*/true);
  const PagedBatch::Rows pools = c.has_pools ? batch.AddRows("pools", c.cols, c.pool_tokens, true)
                                             : PagedBatch::Rows{rows.data, {}};
  Twin& output = trial.AddPoison("output", SizeOf(native) * tokens * c.heads * c.value_dim);
  const auto op = [&](Side side) {
    return LatentAttentionOp{.batch = batch.On(side),
                             .queries = {queries.On(side), native, tokens, c.heads * c.cols},
                             .num_heads = c.heads,
                             .norms_queries = normed,
                             .epsilon = 0.01F,
                             .rope = ropes.at(IndexOf(side)),
                             .scale = 2 / std::sqrt(static_cast<float>(c.cols)),
                             .sinks = sinks.On<float>(side),
                             .value_dim = c.value_dim,
                             .tokens = rows.On(side),
                             .window = c.window,
                             .first_position = c.first_position,
                             .pool_tokens = c.pool_tokens,
                             .pools = pools.On(side),
                             .picks = picks.On<int32_t>(side),
                             .top_k = c.top_k,
                             .output = {output.On(side), native, tokens, c.heads * c.value_dim}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  // The rotated queries and the softmax's weights may be rounded.
  ExpectClose(
      output, native, {c.value_dim, c.heads},
      {.of_row = (normed ? 8.0F : 3.0F) * trial.rounding(), .of_element = 2 * trial.rounding()});
}

// Calls add(name, sequences) for each kind of batch.
void ForEachBatch(const std::function<void(const char*, const Sequences&)>& add) {
  add("Lone", {{1279, 1}});
  add("Decodes", {{0, 1}, {3, 1}, {127, 1}, {130, 1}, {511, 1}});
  add("Mixed", {{255, 1}, {0, 37}, {121, 100}, {62, 3}});
}

}  // namespace

void AddLatentChecks(std::vector<KernelCheck>& checks) {
  ForEachBatch([&](const char* batch, const Sequences& sequences) {
    for (const StoreCase c : {StoreCase{512, 512, false, 64},
                              {576, 512, false, 0},
                              {256, 128, true, 0},
                              {2048, 0, false, 0},
                              {40, 40, false, 6}}) {
      checks.push_back({fmt::format("StoreRows_{}Of{}_{}", c.normed_cols, c.cols, batch),
                        [=](Trial& trial) { CheckStore(trial, c, sequences); }});
    }
    for (const PoolCase c : {PoolCase{512, 4, true, 64},
                             {512, 128, false, 64},
                             {128, 4, false, 0},
                             {32, 3, true, 32}}) {
      checks.push_back({fmt::format("Pool_{}Of{}_{}", c.pool_tokens, c.cols, batch),
                        [=](Trial& trial) { CheckPool(trial, c, sequences); }});
    }
    for (const IndexCase c :
         {IndexCase{64, 128, 20, 64}, {32, 128, 300}, {3, 32, 9, 0, true}, {12, 96, 1}}) {
      checks.push_back({fmt::format("Index_{}x{}_Top{}_{}", c.heads, c.dim, c.top_k, batch),
                        [=](Trial& trial) { CheckIndex(trial, c, sequences); }});
    }
    for (const AttentionCase& c : {AttentionCase{"Window", 3, 64, 64, 16, 24},
                                   {"Draft", 2, 96, 96, 0, 0, 0, false, 0, 1},
                                   {"AllPools", 8, 512, 512, 64, 128, 128, true},
                                   {"PickedPools", 64, 128, 128, 64, 20, 4, true, 9},
                                   {"PickedTokens", 40, 64, 64, 0, 0, 4, false, 11, 1},
                                   {"SharedKey", 6, 576, 512}}) {
      checks.push_back({fmt::format("LatentAttention_{}_{}", c.name, batch),
                        [=](Trial& trial) { CheckAttention(trial, c, sequences); }});
    }
  });
  for (const bool tied : {false, true}) {
    checks.push_back({fmt::format("Index_Long{}", tied ? "_Tied" : ""), [=](Trial& trial) {
                        CheckIndex(trial, {8, 32, 512, 0, tied}, {{300000, 1}, {9000, 2}});
                      }});
  }
  checks.push_back({"Index_Prompt", [](Trial& trial) {
                      CheckIndex(trial, {5, 32, 9, 0, true}, {{1500, 1}, {20, 600}});
                    }});
  for (const AttentionCase& c : {AttentionCase{"PickedPools", 40, 512, 512, 64, 70, 4, true, 20},
                                 {"SharedKey", 70, 576, 512, 0, 0, 0, false, 0, 1}}) {
    checks.push_back({fmt::format("LatentAttention_{}_ManyHeads", c.name), [=](Trial& trial) {
                        CheckAttention(trial, c, {{300, 1}, {0, c.heads > 64 ? 70 : 135}});
                      }});
  }
  checks.push_back({"LatentAttention_Long",
                    [](Trial& trial) { CheckAttention(trial, {"", 33, 64}, {{9000, 1}}); }});
  checks.push_back({"LatentAttention_Prompt", [](Trial& trial) {
                      CheckAttention(trial, {"", 2, 32, 32, 8, 50, 4, true, 30}, {{5, 600}});
                    }});
}

}  // namespace sluice
