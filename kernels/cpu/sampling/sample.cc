// One thread samples each row, in a few vectorised passes. Nothing is sorted but the winners.
#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "kernels/cpu/cpu_ops.h"

namespace sluice::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Candidate {
  float score;
  int32_t token;
};

bool IsBetter(const Candidate& a, const Candidate& b) {
  return a.score != b.score ? a.score > b.score : a.token < b.token;
}

float JustAbove(float score) { return std::nextafter(score, kInfinity); }

size_t BytesPerThread(const SampleOp& op) {
  return ArrayBytes<float>(op.logits.cols) + ArrayBytes<Candidate>(op.logits.cols);
}

class RowSampler {
 public:
  RowSampler(const SimdKernels& kernels, const SampleOp& op, int index, std::byte* scratch)
      : kernels_(kernels),
        op_(op),
        row_(op.rows[index]),
        logits_(RowOf(op.logits, index)),
        size_(op.logits.cols),
        adjusted_(TakeArray<float>(scratch, size_)),
        candidates_(TakeArray<Candidate>(scratch, size_)) {}

  SampleResult Sample() {
    SampleResult result = {.token = kNoToken};
    const float best = kernels_.finite_max(logits_, size_);
    const bool draws = row_.given_token == kNoToken;
    if (!std::isnan(best)) result.token = draws ? Choose(best) : row_.given_token;
    op_.Keep(row_, result.token);
    if (result.token != kNoToken && row_.top_logprobs >= 0) AddLogprobs(best, result);
    return result;
  }

 private:
  int32_t Choose(float best) {
    const float* scores = logits_;
    if (IsAdjusted(row_)) {
      Adjust();
      scores = adjusted_;
      best = kernels_.finite_max(scores, size_);
      if (std::isnan(best)) return kNoToken;
    }
    const int32_t favourite = kernels_.find_at_least(scores, 0, size_, best);
    if (row_.temperature == 0) return favourite;
    const float inverse = std::min(1 / row_.temperature, std::numeric_limits<float>::max());
    Distribution kept = {scores, size_, best, inverse, -kInfinity};
    if (row_.top_k > 0 && row_.top_k < size_)
      kept.floor = SelectBest(scores, row_.top_k).back().score;
    return DrawFromNucleus(kept, favourite);
  }

  void Adjust() {
    std::copy_n(logits_, size_, adjusted_);
    for (int i = 0; i < row_.num_biases; ++i) {
      const LogitBias& bias = op_.biases[row_.first_bias + i];
      adjusted_[bias.token] += bias.bias;
    }
    if (HasPenalty(row_)) {
      const TokenCount* counts = op_.counts_of(row_);
      const auto penalize = [&](int32_t token) {
        adjusted_[token] = Penalize(adjusted_[token], op_.Seen(row_, token), row_);
      };
      for (int token = 0; token < size_; ++token) {
        if (counts[token] != 0) penalize(token);
      }
      for (int i = 0; i < row_.num_drafts; ++i) {
        const int32_t* drafts = op_.drafts + row_.first_draft;
        if (counts[drafts[i]] == 0 && std::count(drafts, drafts + i, drafts[i]) == 0)
          penalize(drafts[i]);
      }
    }
    if (row_.mask == kNoMask) return;
    const uint32_t* mask = op_.mask_of(row_);
    for (int token = 0; token < size_; ++token) {
      if (!Allows(mask, token)) adjusted_[token] = kMaskedScore;
    }
  }

  // The best `count` tokens, with the worst of them last. Whenever the candidates fill their room,
  // the worse half goes and the floor rises, so that the scan soon skips nearly everything.
  std::span<Candidate> SelectBest(const float* scores, int count) {
    const int room = std::min(size_, 2 * count + 32);
    float floor = -kInfinity;
    int held = 0;
    const auto trim = [&] {
      std::nth_element(candidates_, candidates_ + count - 1, candidates_ + held, IsBetter);
      held = count;
      floor = JustAbove(candidates_[count - 1].score);
    };
    for (int token = 0; (token = kernels_.find_at_least(scores, token, size_, floor)) < size_;
         ++token) {
      candidates_[held++] = {scores[token], token};
      if (held == room) trim();
    }
    trim();
    return {candidates_, static_cast<size_t>(count)};
  }

  // top_p needs no sort: the winner among all tokens is also the winner of the nucleus, if it is in
  // it. If not, then neither is any token that scores as little, and the rest draw again.
  int32_t DrawFromNucleus(Distribution kept, int32_t favourite) const {
    const double nucleus = row_.top_p < 1 ? row_.top_p * kernels_.total_weight(kept) : 0;
    const float reach = row_.min_p > 0 ? std::min(kNoiseRange, -std::log(row_.min_p)) : kNoiseRange;
    kept.floor = std::max(kept.floor, kept.best - reach * row_.temperature);
    while (true) {
      const int32_t winner = Draw(kept, favourite);
      if (row_.top_p >= 1 || kept.scores[winner] == kept.best) return winner;
      kept.floor = JustAbove(kept.scores[winner]);
      if (kernels_.total_weight(kept) < nucleus) return winner;
    }
  }

  int32_t Draw(const Distribution& kept, int32_t favourite) const {
    const auto noisy = [&](int32_t token) {
      const float log_weight = (kept.scores[token] - kept.best) * kept.inverse_temperature;
      return Candidate{log_weight + GumbelNoise(row_.seed, row_.position, token), token};
    };
    Candidate winner = noisy(favourite);
    for (int token = 0; (token = kernels_.find_contender(kept, row_, token, winner.score)) < size_;
         ++token) {
      winner = std::min(winner, noisy(token), IsBetter);
    }
    return winner.token;
  }

  void AddLogprobs(float best, SampleResult& result) {
    const auto log_total =
        static_cast<float>(std::log(kernels_.total_weight({logits_, size_, best, 1, -kInfinity})));
    result.logprob = logits_[result.token] - best - log_total;
    if (row_.top_logprobs == 0) return;
    const std::span<Candidate> top = SelectBest(logits_, std::min(row_.top_logprobs, size_));
    std::ranges::sort(top, IsBetter);
    for (size_t i = 0; i < top.size(); ++i) {
      result.top_ids[i] = top[i].token;
      result.top_logprobs[i] = top[i].score - best - log_total;
    }
  }

  const SimdKernels& kernels_;
  const SampleOp& op_;
  const SampleRow& row_;
  const float* logits_;
  int size_;
  float* adjusted_;
  Candidate* candidates_;
};

}  // namespace

size_t ScratchBytes(const Cores& cores, const SampleOp& op) {
  return cores.pool.size() * BytesPerThread(op);
}

void Run(const Cores& cores, const SampleOp& op, std::byte* scratch) {
  cores.pool.For(op.logits.rows, [&](int row, int thread) {
    op.results[row] =
        RowSampler(cores.kernels, op, row, scratch + thread * BytesPerThread(op)).Sample();
  });
}

size_t ScratchBytes(const Cores& cores, const ShortlistOp& op) {
  return sizeof(Candidate) * cores.pool.size() * op.logits.cols;
}

void Run(const Cores& cores, const ShortlistOp& op, std::byte* scratch) {
  const size_t cols = op.logits.cols;
  cores.pool.For(op.logits.rows, [&](int row, int thread) {
    const float* logits = RowOf(op.logits, row);
    const std::span all(reinterpret_cast<Candidate*>(scratch) + thread * cols, cols);
    for (int32_t col = 0; col < op.logits.cols; ++col)
      all[col] = {ShortlistOp::KeyOf(op.rows[row], op.first_token + col, logits[col]), col};
    const std::span best = all.first(std::min<size_t>(cols, ShortlistOp::kSize));
    std::ranges::nth_element(all, best.end() - 1, IsBetter);
    std::ranges::sort(best, {}, &Candidate::token);
    float* list = RowOf(op.lists, row);
    for (size_t i = 0; i < ShortlistOp::kSize; ++i) {
      *list++ = static_cast<float>(i < best.size() ? op.first_token + best[i].token : kNoToken);
      *list++ = i < best.size() ? logits[best[i].token] : 0;
    }
  });
}

void Run(const Cores& cores, const ScatterLogitsOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.logits.rows, [&](int row, int /*thread*/) {
    const float* lists = RowOf(op.lists, row);
    float* logits = RowOf(op.logits, row);
    std::fill_n(logits, op.logits.cols, kMaskedScore);
    for (int at = 0; at < op.lists.cols; at += 2) {
      if (lists[at] != kNoToken) logits[static_cast<int>(lists[at])] = lists[at + 1];
    }
  });
}

void Run(const Cores& /*cores*/, const CountOp& op, std::byte* /*scratch*/) {
  for (const int64_t cell : std::span(op.cells, op.num_cells))
    op.counts[cell] = CountOneMore(op.counts[cell]);
}

}  // namespace sluice::cpu
