#include <algorithm>
#include <array>
#include <limits>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/inputs.h"
#include "kernels/check/trial.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

struct ExpertsCase {
  WeightFormat stored;
  int tokens;
  int experts = 8;
  int choices = 3;
  int hidden = 256;
  int inner = 128;
  // Every token chooses the last expert, and the others from among this many. 0 for even choices.
  int favourites = 0;
  bool in_place = true;
  int padding = 0;  // Choices of each token that are not the op's.
};

std::vector<ExpertChoice> MakeChoices(const ExpertsCase& c, int tokens, Random& random) {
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

// The chosen experts' records, shuffled and with gaps. The others share one that is all poison.
struct Arena {
  Arena(const ExpertsCase& c, const std::vector<ExpertChoice>& choices, const Weight& gate_up,
        const Weight& down, Random& random)
      : bytes(WeightBytes(gate_up) + WeightBytes(down), std::byte{0xFF}), offsets(c.experts) {
    for (const int expert : random.Permutation(c.experts)) {
      const auto chooses = [&](const ExpertChoice& choice) {
        return choice.expert == expert && choice.weight > 0;
      };
      if (std::ranges::none_of(choices, chooses)) continue;
      bytes.insert(bytes.end(), size_t{256} * random.Below(3), std::byte{0xFF});
      offsets[expert] = bytes.size();
      for (const Weight& shape : {gate_up, down}) {
        const std::vector<std::byte> weight = MakeWeight(shape, random);
        bytes.insert(bytes.end(), weight.begin(), weight.end());
      }
    }
  }

  std::vector<const std::byte*> Table(const std::byte* base) const {
    std::vector<const std::byte*> table(offsets.size());
    for (size_t i = 0; i < table.size(); ++i) table[i] = base + offsets[i];
    return table;
  }

  std::vector<std::byte> bytes;
  std::vector<size_t> offsets;
};

void CheckExperts(Trial& trial, const ExpertsCase& c) {
  Random& random = trial.random();
  const WeightFormat format = FormatOn(trial.backend(), c.stored);
  const Weight gate_up = {nullptr, format, 2 * c.inner, c.hidden};
  const Weight down = {nullptr, format, c.hidden, c.inner};
  const Repeats repeats(c.tokens, c.hidden > 1024 ? 8 : 40, random);
  const std::vector<ExpertChoice> chosen = MakeChoices(c, repeats.distinct(), random);
  const Arena arena(c, chosen, gate_up, down, random);

  Twin& input = trial.Add(c.in_place ? "output" : "input",
                          repeats.Spread(MakeInput(c, repeats.distinct(), random)));
  Twin& output =
      c.in_place
          ? input
          : trial.Add("output", repeats.Spread(random.Bells(repeats.distinct() * c.hidden, 0.5F)));
  Twin& scale = trial.Add("norm", random.Bells(c.hidden, 0.3F, 1));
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
                     .down = down,
                     .output = {output.On(side), FloatType::kF32, c.tokens, c.hidden}};
  };
  trial.RunOnDevice(op(Side::kDevice));

  ExpertsOp part = op(Side::kReference);
  part.input = repeats.DistinctRows(part.input);
  part.output = repeats.DistinctRows(part.output);
  part.choices += repeats.first_distinct() * part.choice_stride;
  reference::Run(part);
  repeats.Fill(op(Side::kReference).output);

  // The input, the gated product and each choice's output may be rounded, each for an error with a
  // deviation of 0.45 roundings, and the first counts twice: about 1 in all. Unpacking both weights
  // makes that 1.5, and their larger rows 2.
  const float rounding = trial.rounding();
  ExpectClose(
      output, FloatType::kF32, {c.hidden},
      {.of_row = (IsQuantised(format) ? 12.0F : 7.0F) * rounding, .of_element = 2 * rounding});
}

}  // namespace

void AddExpertsChecks(std::vector<KernelCheck>& checks) {
  const auto add = [&](const ExpertsCase& c) {
    checks.push_back(
        {fmt::format("Experts_{}_{}Tokens_{}Of{}_{}x{}{}{}{}", LabelOf(c.stored), c.tokens,
                     c.choices, c.experts, c.hidden, c.inner, c.favourites > 0 ? "_Skewed" : "",
                     c.in_place ? "" : "_Apart", c.padding > 0 ? "_Strided" : ""),
         [c](Trial& trial) { CheckExperts(trial, c); }});
  };
  using enum WeightFormat;
  for (const WeightFormat format : {kBF16, kFp8, kFp8Block, kNvfp4}) {
    // From under one token an expert to hundreds, since that decides the size of the tiles.
    for (const int tokens : {1, 2, 4, 5, 8, 32, 128, 600}) add({format, tokens});
    for (const int tokens : {3, 17, 150}) {
      add({.stored = format,
           .tokens = tokens,
           .experts = 6,
           .choices = 2,
           .hidden = 128,
           .inner = 384,
           .in_place = false,
           .padding = 3});
      add({.stored = format,
           .tokens = tokens,
           .experts = 257,
           .choices = 9,
           .hidden = 128,
           .favourites = 12});
    }
    add({.stored = format, .tokens = 70, .experts = 1, .choices = 1});
    // The shape of real models.
    for (const int tokens : {1, 9, 100}) {
      add({.stored = format,
           .tokens = tokens,
           .experts = 2,
           .choices = 2,
           .hidden = 2048,
           .inner = 512});
    }
  }
  for (const int tokens : {1, 4, 5, 40, 200}) {
    add({.stored = kBF16, .tokens = tokens, .hidden = 72, .inner = 40});
    add({.stored = kBF16,
         .tokens = tokens,
         .experts = kMaxExperts,
         .choices = kMaxChoices,
         .hidden = 64,
         .inner = 32});
  }
  for (const int tokens : {2, 33}) {
    add({.stored = kF16, .tokens = tokens, .hidden = 64, .inner = 48});
    add({.stored = kF32, .tokens = tokens, .hidden = 64, .inner = 48});
  }
  add({.stored = kNvfp4,
       .tokens = 1,
       .experts = 257,
       .choices = 9,
       .hidden = 2048,
       .inner = 512,
       .favourites = 256});
  add({.stored = kNvfp4,
       .tokens = 1100,
       .experts = 65,
       .choices = 9,
       .hidden = 128,
       .favourites = 64});
}

}  // namespace sluice
