#include <algorithm>

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

namespace sluice::reference {
namespace {

// The best first; among equals, the lowest id first.
std::vector<int32_t> Rank(const Row& scores) {
  std::vector<int32_t> tokens(scores.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, [&](int32_t a, int32_t b) { return scores[a] > scores[b]; });
  return tokens;
}

Row Scores(const SampleOp& op, const SampleRow& row, Row logits) {
  for (int i = row.first_bias; i < row.first_bias + row.num_biases; ++i) {
    double& logit = logits[op.biases[i].token];
    logit = static_cast<float>(logit) + op.biases[i].bias;
  }
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (HasPenalty(row))
      logits[token] = Penalize(static_cast<float>(logits[token]), op.Seen(row, token), row);
    if (row.mask != kNoMask && !Allows(op.mask_of(row), token)) logits[token] = kMaskedScore;
  }
  return logits;
}

int32_t Draw(const SampleRow& row, const Row& scores) {
  std::vector<int32_t> kept = Rank(scores);
  const int32_t best = kept.front();
  if (row.temperature == 0) return best;
  const auto log_weight = [&](int32_t token) {
    return (scores[token] - scores[best]) / row.temperature;
  };
  const auto cut_below = [&](int32_t last) {
    std::erase_if(kept, [&](int32_t token) { return scores[token] < scores[last]; });
  };

  if (row.top_k > 0 && row.top_k < std::ssize(kept)) cut_below(kept[row.top_k - 1]);
  if (row.top_p < 1) {
    Row mass(kept.size());
    std::ranges::transform(kept, mass.begin(),
                           [&](int32_t token) { return std::exp(log_weight(token)); });
    std::partial_sum(mass.begin(), mass.end(), mass.begin());
    cut_below(kept[std::ranges::lower_bound(mass, row.top_p * mass.back()) - mass.begin()]);
  }
  std::erase_if(kept, [&](int32_t token) { return std::exp(log_weight(token)) < row.min_p; });

  return std::ranges::max(kept, {}, [&](int32_t token) {
    return log_weight(token) + GumbelNoise(row.seed, row.position, token);
  });
}

void AddLogprobs(const SampleRow& row, const Row& logits, SampleResult& result) {
  const std::vector<int32_t> ranked = Rank(logits);
  const double best = logits[ranked.front()];
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - best);
  const auto logprob = [&](int32_t token) {
    return static_cast<float>(logits[token] - best - std::log(total));
  };
  result.logprob = logprob(result.token);
  for (int i = 0; i < row.top_logprobs && i < std::ssize(ranked); ++i) {
    result.top_ids[i] = ranked[i];
    result.top_logprobs[i] = logprob(ranked[i]);
  }
}

}  // namespace

void Run(const SampleOp& op) {
  for (int i = 0; i < op.logits.rows; ++i) {
    const SampleRow& row = op.rows[i];
    const Row logits = ReadRow(op.logits, i);
    SampleResult& result = op.results[i];
    result.token = kNoToken;
    if (std::ranges::all_of(logits, [](double logit) { return std::isfinite(logit); })) {
      const bool draws = row.given_token == kNoToken;
      result.token = draws ? Draw(row, Scores(op, row, logits)) : row.given_token;
      if (row.top_logprobs >= 0) AddLogprobs(row, logits, result);
    }
    op.Keep(row, result.token);
  }
}

void Run(const ShortlistOp& op) {
  for (int i = 0; i < op.logits.rows; ++i) {
    const Row logits = ReadRow(op.logits, i);
    Row keys = logits;
    for (int32_t col = 0; col < op.logits.cols; ++col)
      keys[col] =
          ShortlistOp::KeyOf(op.rows[i], op.first_token + col, static_cast<float>(keys[col]));
    std::vector<int32_t> best = Rank(keys);
    best.resize(std::min(op.logits.cols, ShortlistOp::kSize));
    std::ranges::sort(best);
    Row list;
    for (const int32_t col : best)
      list.insert(list.end(), {1.0 * op.first_token + col, logits[col]});
    while (std::ssize(list) < op.lists.cols) list.insert(list.end(), {kNoToken, 0});
    WriteRow(op.lists, i, list);
  }
}

void Run(const ScatterLogitsOp& op) {
  for (int i = 0; i < op.logits.rows; ++i) {
    const Row lists = ReadRow(op.lists, i);
    Row logits(op.logits.cols, kMaskedScore);
    for (size_t at = 0; at < lists.size(); at += 2) {
      if (lists[at] != kNoToken) logits[static_cast<size_t>(lists[at])] = lists[at + 1];
    }
    WriteRow(op.logits, i, logits);
  }
}

void Run(const CountOp& op) {
  for (int i = 0; i < op.num_cells; ++i)
    op.counts[op.cells[i]] = CountOneMore(op.counts[op.cells[i]]);
}

}  // namespace sluice::reference
