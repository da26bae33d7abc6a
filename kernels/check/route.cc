#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>
#include <optional>
#include <set>
#include <utility>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/trial.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

enum class Logits : uint8_t { kPlain, kTied, kHuge, kNotFinite };

struct RouteCase {
  int tokens;
  int experts;
  int top_k;
  bool shared = true;
  bool normalize = true;
  Logits logits = Logits::kPlain;
  bool scaled = false;
  std::optional<RouteOp::Scoring> by_score;  // With a bias, unless the experts are fixed.
  bool fixed = false;

  int cols() const { return experts + (shared ? 1 : 0); }
  int num_choices() const { return top_k + (shared ? 1 : 0); }
  // The other tokens stay finite, and must not be disturbed.
  bool Spoils(int token) const { return logits == Logits::kNotFinite && token % 3 != 2; }
};

std::vector<float> MakeLogits(const RouteCase& c, Random& random) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr std::array kSpoilers = {kNan, -kNan, kInfinity, -kInfinity, std::bit_cast<float>(~0U)};
  std::vector<float> logits;
  for (int token = 0; token < c.tokens; ++token) {
    for (int col = 0; col < c.cols(); ++col) {
      float logit = 2 * random.Bell() - static_cast<float>(token % 3 * 4);
      // The best are zeros of both signs.
      if (c.logits == Logits::kTied) logit = std::trunc(std::clamp(logit, -9.0F, 0.9F));
      if (c.logits == Logits::kHuge) logit = 5 * logit + (token % 2 == 0 ? 300.0F : -300.0F);
      if (c.Spoils(token) && (token % 3 == 0 || random.Below(4) == 0)) {
        logit = kSpoilers[token / 3 % kSpoilers.size()];
      }
      logits.push_back(logit);
    }
  }
  return logits;
}

// For a vocabulary as large as the batch.
std::vector<int32_t> MakeFixedExperts(const RouteCase& c, Random& random) {
  std::vector<int32_t> table;
  for (int token = 0; c.fixed && token < c.tokens; ++token)
    std::copy_n(random.Permutation(c.experts).begin(), c.top_k, std::back_inserter(table));
  return table;
}

void ExpectValid(const RouteCase& c, int token, std::span<const ExpertChoice> choices,
                 Faults& faults) {
  std::set<int> seen;
  for (int i = 0; i < c.num_choices(); ++i) {
    const int expert = choices[i].expert;
    const bool valid = i < c.top_k ? expert >= 0 && expert < c.experts : expert == c.experts;
    if (valid && seen.insert(expert).second) continue;
    faults.Add(fmt::format("experts[{}][{}] is {}, which is {}", token, i, expert,
                           valid ? "chosen twice" : "not valid there"));
  }
}

void CheckRoute(Trial& trial, const RouteCase& c) {
  const int width = c.num_choices();
  Twin& logits = trial.Add("logits", MakeLogits(c, trial.random()));
  Twin& choices = trial.AddPoison("choices", sizeof(ExpertChoice) * c.tokens * width);
  Twin& scales = trial.Add("scales", trial.random().Bells(c.scaled ? c.experts : 0, 0.2F, 1));
  Twin& bias =
      trial.Add("bias", trial.random().Bells(c.by_score && !c.fixed ? c.experts : 0, 0.2F));
  Twin& table = trial.Add("fixed_experts", MakeFixedExperts(c, trial.random()));
  std::vector<int32_t> ids = trial.random().Permutation(c.tokens);
  Twin& latest = trial.Add("latest_tokens", std::vector{0, std::exchange(ids.back(), ~1)});
  Twin& tokens = trial.Add("tokens", ids);
  const auto op = [&](Side side) {
    return RouteOp{
        .logits = {logits.On(side), FloatType::kF32, c.tokens, c.cols()},
        .num_experts = c.experts,
        .top_k = c.top_k,
        .scoring = c.by_score.value_or(c.normalize ? RouteOp::Scoring::kSoftmaxOverChosen
                                                   : RouteOp::Scoring::kSoftmaxOverAll),
        .shared = c.shared ? RouteOp::SharedExpert::kSigmoidGated : RouteOp::SharedExpert::kNone,
        .expert_scales = scales.On<float>(side),
        .choices = choices.On<ExpertChoice>(side),
        .scale = c.by_score ? 2.5F : 1,
        .choice_bias = bias.On<float>(side),
        .fixed_experts = table.On<int32_t>(side),
        .tokens = tokens.On<int32_t>(side),
        .latest_tokens = latest.On<int32_t>(side)};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));

  const auto expected = choices.Read<ExpertChoice>(Side::kReference);
  const auto actual = choices.Read<ExpertChoice>(Side::kDevice);
  const auto field = [&](const std::vector<ExpertChoice>& all, auto member) {
    std::vector<float> values(all.size());
    for (int i = 0; i < std::ssize(all); ++i) {
      if (!c.Spoils(i / width)) values[i] = static_cast<float>(all[i].*member);
    }
    return values;
  };
  Faults faults;
  faults.Compare("experts", field(expected, &ExpertChoice::expert),
                 field(actual, &ExpertChoice::expert), {width}, {});
  faults.Compare("weights", field(expected, &ExpertChoice::weight),
                 field(actual, &ExpertChoice::weight), {width},
                 {.of_row = 0x1p-22F, .of_element = 0x1p-16F});
  for (int token = 0; token < c.tokens; ++token) {
    if (c.Spoils(token))
      ExpectValid(c, token, std::span(actual).subspan(token * width, width), faults);
  }
  faults.ThrowIfAny();
}

}  // namespace

void AddRouteChecks(std::vector<KernelCheck>& checks) {
  const auto add = [&](const RouteCase& c) {
    constexpr std::array kLogitNames = {"", "_Tied", "_Huge", "_NotFinite"};
    constexpr std::array kScoringNames = {"", "", "_Sigmoid", "_SqrtSoftplus"};
    checks.push_back(
        {fmt::format(
             "Route_Top{}Of{}{}{}{}{}{}{}_{}Tokens", c.top_k, c.experts, c.shared ? "_Shared" : "",
             c.normalize ? "_Normalized" : "", c.scaled ? "_Scaled" : "",
             kScoringNames.at(static_cast<size_t>(c.by_score.value_or(RouteOp::Scoring()))),
             c.fixed ? "_Fixed" : "", kLogitNames.at(static_cast<size_t>(c.logits)), c.tokens),
         [c](Trial& trial) { CheckRoute(trial, c); }});
  };
  for (const auto& [experts, top_k] : {std::pair{4, 1},
                                       {4, 4},
                                       {8, 2},
                                       {33, 15},
                                       {60, 4},
                                       {128, 8},
                                       {256, 8},
                                       {257, 10},
                                       {1023, 15}}) {
    for (const bool shared : {false, true}) {
      for (const bool normalize : {false, true}) add({7, experts, top_k, shared, normalize});
    }
    for (const Logits logits : {Logits::kTied, Logits::kHuge, Logits::kNotFinite}) {
      add({30, experts, top_k, true, experts % 2 == 0, logits});
    }
  }
  for (int top_k = 1; top_k < kMaxChoices; ++top_k) add({3, 64, top_k});
  for (const int tokens : {1, 2, 4, 5, 33, 300}) add({tokens, 256, 8});
  for (const bool shared : {false, true}) add({9, 128, 8, shared, true, Logits::kPlain, true});
  add({5, kMaxExperts, kMaxChoices, false});
  for (const auto scoring : {RouteOp::Scoring::kSigmoid, RouteOp::Scoring::kSqrtSoftplus}) {
    for (const auto& [experts, top_k] : {std::pair{256, 6}, {288, 8}, {896, 16}}) {
      for (const bool fixed : {false, true})
        add({9, experts, top_k, false, true, Logits::kPlain, false, scoring, fixed});
      add({30, experts, top_k, false, true, Logits::kNotFinite, false, scoring});
    }
  }
}

}  // namespace sluice
