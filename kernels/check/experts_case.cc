#include "kernels/check/experts_case.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <span>

#include "common/error.h"
#include "kernels/check/inputs.h"
#include "kernels/check/trial.h"
#include "kernels/ops/fused.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

// Each expert takes a run of the slots, which go through all tokens before the next choice.
std::vector<ExpertChoice> MakeLongTail(const ExpertsCase& c, Random& random) {
  const int slots = c.tokens * c.choices;
  const std::vector<int32_t> experts = random.Permutation(c.experts);
  const std::vector<int32_t> tokens = random.Permutation(c.tokens);
  std::vector<ExpertChoice> choices(slots);
  for (int rank = 0, slot = 0; rank < c.experts; ++rank) {
    const int spare = slots - slot - (c.experts - 1 - rank);
    for (int left = std::min({c.tokens, slots / 5 / (rank + 1), spare}); left > 0; --left, ++slot) {
      choices[tokens[slot % c.tokens] * c.choices + slot / c.tokens] = {experts[rank],
                                                                        random.Between(0.4F, 1.5F)};
    }
  }
  return choices;
}

std::vector<ExpertChoice> MakeChoices(const ExpertsCase& c, int tokens, Random& random) {
  if (c.long_tail) return MakeLongTail(c, random);
  const std::vector<int32_t> candidates =
      random.Permutation(c.favourites > 0 ? c.experts - 1 : c.experts);
  std::vector<ExpertChoice> choices;
  for (int token = 0; token < tokens; ++token) {
    const std::vector<int32_t> order =
        random.Permutation(c.favourites > 0 ? c.favourites : c.experts);
    for (int i = 0; i < c.choices; ++i) {
      const bool last = c.favourites > 0 && i == c.choices - 1;
      choices.push_back({last ? c.experts - 1 : candidates[order[i]], random.Between(0.4F, 1.5F)});
    }
    choices.insert(choices.end(), c.padding, {0, std::numeric_limits<float>::quiet_NaN()});
  }
  return choices;
}

// Rows differ in size down to where epsilon matters, but none is so large as to hide what is added.
std::vector<float> MakeInput(const ExpertsCase& c, int tokens, Random& random) {
  constexpr std::array kSizes = {0.5F, 0.004F, 1.0F, 0.1F};
  std::vector<float> input = random.Bells(tokens * c.hidden);
  for (size_t i = 0; i < input.size(); ++i) input[i] *= kSizes[i / c.hidden % kSizes.size()];
  return input;
}

// The experts that need a record. Where only some are present, the first of several tokens has
// none.
std::vector<bool> FindRecorded(const ExpertsCase& c, const std::vector<ExpertChoice>& choices) {
  std::vector<bool> recorded(c.experts);
  const std::span barred(choices.data(), c.present && c.tokens > 1 ? c.choices : 0);
  int left = c.present.value_or(c.experts);
  for (size_t i = choices.size(); i-- > 0;) {
    const auto [expert, weight] = choices[i];
    if (left == 0 || std::isnan(weight) || recorded[expert]) continue;
    if (std::ranges::count(barred, expert, &ExpertChoice::expert) > 0) continue;
    recorded[expert] = true;
    --left;
  }
  return recorded;
}

// With a limit, the inputs are so large that about a tenth of the products reach it.
float Gain(const ExpertsCase& c) { return c.activation.limit > 0 ? c.activation.limit * 0.7F : 1; }

// The chosen experts' records, shuffled and with gaps. The others share one that is all poison, or
// where only some are present, have none.
struct Arena {
  Arena(const ExpertsCase& c, const std::vector<ExpertChoice>& choices, const ExpertsOp& usual,
        const ExpertsOp& of_last, const ScaleSpread& spread, Random& random)
      : offsets(c.experts) {
    const std::vector<bool> recorded = FindRecorded(c, choices);
    const bool has_poison = !c.present && std::ranges::count(recorded, false) > 0;
    bytes.resize(has_poison ? usual.record_bytes() : 0, kPoison);
    for (const int expert : random.Permutation(c.experts)) {
      if (!recorded[expert]) {
        if (has_poison) offsets[expert] = 0;
        continue;
      }
      bytes.insert(bytes.end(), size_t{256} * random.Below(3), kPoison);
      offsets[expert] = bytes.size();
      const ExpertsOp& layout = expert == c.experts - 1 ? of_last : usual;
      Append(spread.Apply(MakeWeight(layout.gate_up, random)));
      if (layout.is_split()) Append(MakeWeight(layout.up, random));
      Append(MakeWeight(layout.down, random));
      if (!c.biased) continue;
      Append(random.Bells(2 * c.inner, 0.5F * Gain(c)));
      Append(random.Bells(layout.down.rows, 0.5F * Gain(c) * Gain(c)));
    }
  }

  template <class T>
  void Append(const std::vector<T>& part) {
    const auto raw = std::as_bytes(std::span(part));
    bytes.insert(bytes.end(), raw.begin(), raw.end());
    bytes.resize(PartBytes(bytes.size()), kPoison);
  }

  std::vector<const std::byte*> Table(const std::byte* base) const {
    std::vector<const std::byte*> table(offsets.size());
    for (size_t i = 0; i < table.size(); ++i) {
      if (const std::optional<size_t> offset = offsets[i]) table[i] = base + *offset;
    }
    return table;
  }

  static constexpr std::byte kPoison{0xFF};

  std::vector<std::byte> bytes;
  std::vector<std::optional<size_t>> offsets;
};

// From which a route chooses the same experts, in another order and with other weights.
std::vector<float> LogitsFor(const ExpertsCase& c, const std::vector<ExpertChoice>& choices) {
  std::vector<float> logits(c.routed ? c.tokens * c.experts : 0);
  for (size_t i = 0; c.routed && i < choices.size(); ++i)
    logits[i / c.choices * c.experts + choices[i].expert] = choices[i].weight;
  return logits;
}

int DistinctTokens(const ExpertsCase& c) {
  if (c.long_tail) return c.tokens;
  return std::max(c.hidden, c.inner) > 1024 ? 8 : 40;
}

void CheckExperts(Trial& trial, const ExpertsCase& c) {
  Random& random = trial.random();
  Weight gate_up = ShapeOn(trial.backend(), c.stored, (c.up ? 1 : 2) * c.inner, c.hidden, random);
  Weight up = c.up ? ShapeOn(trial.backend(), *c.up, c.inner, c.hidden, random) : Weight{};
  Weight down = ShapeOn(trial.backend(), c.down, c.hidden, c.inner, random);
  gate_up.int8_input = up.int8_input = down.int8_input = c.int8_input;
  const Repeats repeats(c.tokens, DistinctTokens(c), random);
  const std::vector<ExpertChoice> chosen = MakeChoices(c, repeats.distinct(), random);
  const ScaleSpread spread(gate_up, random);
  const ExpertsOp layout{.gate_up = gate_up, .up = up, .down = down, .biased = c.biased};
  ExpertsOp shared = layout;
  if (c.shared) shared.gate_up.format = shared.down.format = *c.shared;
  const Arena arena(c, chosen, layout, shared, spread, random);

  Twin& input = trial.Add(c.in_place ? "output" : "input",
                          repeats.Spread(MakeInput(c, repeats.distinct(), random)));
  Twin& output =
      c.in_place
          ? input
          : trial.Add("output", repeats.Spread(random.Bells(repeats.distinct() * c.hidden, 0.5F)));
  Twin& scale = trial.Add("norm", spread.Undo(random.Bells(c.hidden, 0.3F * Gain(c), Gain(c))));
  Twin& choices = trial.Add("choices", repeats.Spread(chosen));
  Twin& records = trial.Add("records", arena.bytes);
  Twin& table = trial.Add("table", arena.Table(records.On<std::byte>(Side::kDevice)));
  std::ranges::copy(arena.Table(records.On<std::byte>(Side::kReference)),
                    table.On<const std::byte*>(Side::kReference));
  const auto op = [&](Side side) {
    return ExpertsOp{.input = {input.On(side), FloatType::kF32, c.tokens, c.hidden},
                     .norm = {scale.On<float>(side), 1e-5F},
                     .choices = choices.On<ExpertChoice>(side),
                     .choice_stride = c.choices + c.padding,
                     .num_choices = c.choices,
                     .records = table.On<const std::byte*>(side),
                     .num_experts = c.experts,
                     .gate_up = gate_up,
                     .up = up,
                     .down = down,
                     .biased = c.biased,
                     .activation = c.activation,
                     .output = {output.On(side), FloatType::kF32, c.tokens, c.hidden}};
  };
  Twin& logits = trial.Add("logits", LogitsFor(c, repeats.Spread(chosen)));
  const auto route = [&](Side side) {
    return RouteOp{.logits = {logits.On(side), FloatType::kF32, c.tokens, c.experts},
                   .num_experts = c.experts - 1,
                   .top_k = c.choices - 1,
                   .scoring = RouteOp::Scoring::kSoftmaxOverChosen,
                   .shared = RouteOp::SharedExpert::kSigmoidGated,
                   .choices = choices.On<ExpertChoice>(side)};
  };
  Twin& copy = trial.AddPoison("copy", c.shared ? sizeof(float) * c.tokens * c.hidden : 0);
  const auto routed = [&](Side side) {
    RoutedExpertsOp both{route(side), op(side)};
    if (!c.shared) return both;
    both.shared = both.experts;
    both.shared.gate_up = shared.gate_up;
    both.shared.down = shared.down;
    both.shared.input.data = copy.On(side);
    both.shared.num_choices = 1;
    both.shared.choices += --both.experts.num_choices;
    --both.experts.num_experts;
    return both;
  };
  if (c.routed) {
    trial.RunOnDevice(routed(Side::kDevice));
  } else {
    trial.RunOnDevice(op(Side::kDevice));
  }

  const auto run_reference = [&]<class Simple>(Simple simple) {
    if constexpr (std::is_same_v<Simple, ExpertsOp>) {
      simple.input = repeats.DistinctRows(simple.input);
      simple.output = repeats.DistinctRows(simple.output);
      simple.choices += repeats.first_distinct() * simple.choice_stride;
    }
    reference::Run(simple);
  };
  if (c.routed) {
    ForEachSimpleOp(routed(Side::kReference), run_reference);
  } else {
    run_reference(op(Side::kReference));
  }
  repeats.Fill(op(Side::kReference).output);

  // The input, the gated product and each choice's output may be rounded, each for an error with a
  // deviation of 0.45 roundings, and the first counts twice: about 1 in all. Unpacking both weights
  // makes that 1.5, and their larger rows 2.
  const float rounding = c.int8_input ? kInt8Rounding : trial.rounding();
  ExpectClose(output, FloatType::kF32, {c.hidden},
              {.of_row = (IsQuantised(c.stored) || IsQuantised(c.down) ? 12.0F : 7.0F) * rounding,
               .of_element = 2 * rounding});
}

}  // namespace

void Add(std::vector<KernelCheck>& checks, const ExpertsCase& c) {
  std::string name = fmt::format("Experts_{}_{}Tokens_{}Of{}_{}x{}", LabelOf(c.stored), c.tokens,
                                 c.choices, c.experts, c.hidden, c.inner);
  if (c.favourites > 0) name += "_Skewed";
  if (c.long_tail) name += "_LongTail";
  if (c.routed) name += "_Routed";
  if (c.shared) name += fmt::format("_Shared{}", LabelOf(*c.shared));
  if (!c.in_place) name += "_Apart";
  if (c.padding > 0) name += "_Strided";
  if (c.biased) name += "_Biased";
  if (c.activation.kind == Activation::Kind::kLimitedSwiglu) name += "_Limited";
  if (c.activation.kind == Activation::Kind::kGeglu) name += "_Geglu";
  if (c.activation.kind == Activation::Kind::kClampedSwiglu) name += "_Clamped";
  if (c.activation.kind == Activation::Kind::kSitu) name += "_Situ";
  if (c.up) name += fmt::format("_Up{}", LabelOf(*c.up));
  if (c.down != c.stored) name += fmt::format("_Down{}", LabelOf(c.down));
  if (c.present) name += fmt::format("_{}Present", *c.present);
  if (c.int8_input) name += "_Int8";
  checks.push_back({name, [c](Trial& trial) { CheckExperts(trial, c); }});
}

}  // namespace sluice
