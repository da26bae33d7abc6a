// One thread routes each token.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#include "kernels/cpu/cpu_ops.h"

namespace sluice::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Fills `best` in order, with the logits as weights. A NaN counts as the lowest logit.
void ChooseBest(std::span<const float> logits, std::span<ExpertChoice> best) {
  size_t held = 0;
  for (size_t expert = 0; expert < logits.size(); ++expert) {
    const float logit = std::isnan(logits[expert]) ? -kInfinity : logits[expert];
    if (held == best.size() && logit <= best.back().weight) continue;
    held = std::min(held + 1, best.size());
    size_t place = held - 1;
    for (; place > 0 && best[place - 1].weight < logit; --place) best[place] = best[place - 1];
    best[place] = {static_cast<int32_t>(expert), logit};
  }
}

// These two fill `chosen`, and return what its weights are to be divided by.
double ChooseBySoftmax(const SimdKernels& kernels, const RouteOp& op, const float* logits,
                       std::span<ExpertChoice> chosen) {
  ChooseBest({logits, logits + op.num_experts}, chosen);
  const float best = chosen.front().weight;
  double total = 0;
  for (ExpertChoice& choice : chosen) {
    choice.weight = std::exp(choice.weight - best);
    total += choice.weight;
  }
  return op.scoring == RouteOp::Scoring::kSoftmaxOverAll
             ? kernels.total_weight({logits, op.num_experts, best, 1, -kInfinity})
             : total;
}

double ChooseByScore(const RouteOp& op, int token, std::span<ExpertChoice> chosen) {
  const auto score = [&, logits = RowOf(op.logits, token)](int expert) {
    const float x = logits[expert];
    if (op.scoring == RouteOp::Scoring::kSigmoid) return 1 / (1 + std::exp(-x));
    return std::sqrt(std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))));
  };
  if (op.fixed_experts != nullptr) {
    for (int i = 0; i < op.top_k; ++i) chosen[i].expert = op.FixedExpertsOf(token)[i];
  } else {
    std::array<float, kMaxExperts> keys;
    for (int i = 0; i < op.num_experts; ++i)
      keys[i] = score(i) + (op.choice_bias != nullptr ? op.choice_bias[i] : 0);
    ChooseBest(std::span(keys).first(op.num_experts), chosen);
  }
  double total = RouteOp::kLeastTotal;
  for (ExpertChoice& choice : chosen) total += choice.weight = score(choice.expert);
  return total / op.scale;
}

void RouteToken(const SimdKernels& kernels, const RouteOp& op, int token) {
  const float* logits = RowOf(op.logits, token);
  ExpertChoice* choices = op.choices + token * op.num_choices();
  const std::span chosen(choices, op.top_k);
  const double total = op.is_softmax() ? ChooseBySoftmax(kernels, op, logits, chosen)
                                       : ChooseByScore(op, token, chosen);
  for (ExpertChoice& choice : chosen) {
    choice.weight /= static_cast<float>(total);
    if (op.expert_scales != nullptr) choice.weight *= op.expert_scales[choice.expert];
  }
  if (op.shared == RouteOp::SharedExpert::kSigmoidGated)
    choices[op.top_k] = {op.num_experts, 1 / (1 + std::exp(-logits[op.num_experts]))};
}

}  // namespace

void Run(const Cores& cores, const RouteOp& op, std::byte* /*scratch*/) {
  cores.pool.For(op.logits.rows,
                 [&](int token, int /*thread*/) { RouteToken(cores.kernels, op, token); });
}

}  // namespace sluice::cpu
