#include "scheduler/speculation/speculator.h"

#include <algorithm>
#include <bit>

namespace sluice {
namespace {

// Without evidence, the MTP layer's rate drifts back to this. So useless drafts are tried again now
// and then, at a cost of well under 1%.
constexpr double kMtpPrior = 0.7;
// The prior counts as so many drafts, or a few unlucky first ones would end all drafting.
constexpr double kMtpPriorWeight = 6;
constexpr double kMtpKept = 0.999;
constexpr double kSharedWeight = 2;
constexpr double kSharedKept = 0.997;
constexpr std::array<double, Acceptances::kMatchClasses> kLookupPriors = {0.3, 0.45, 0.65, 0.8,
                                                                          0.9};
// Of the rate of all requests, in that of one.
constexpr double kOwnMtpWeight = 30;
constexpr double kOwnLookupWeight = 4;
constexpr double kOwnKept = 0.98;

constexpr int kMostPasses = 7;
constexpr std::array kLookupDepths = {0, 1, 2, 3, 5, 7, 11, kMaxDrafts};
// A less likely draft is not worth its row.
constexpr double kLeastChance = 0.1;
// A lone round has costs that the step after it pays.
constexpr double kLeastGain = 1.03;

int MatchClass(int length) {
  return std::min<int>(std::bit_width<unsigned>(length), Acceptances::kMatchClasses + 1) - 2;
}

// The most drafts that a span may take from each drafter.
struct Depths {
  int passes = 0;
  int lookups = 0;
};

}  // namespace

// What one request may expect to be accepted, of each number of drafts.
struct Speculator::Offer {
  // Of the better drafter alone.
  Depths Take(Depths most) const {
    const int passes = most.passes <= room ? most.passes : 0;
    const int lookups = std::min(most.lookups, num_lookups);
    return lookup[lookups] > mtp[passes] ? Depths{0, lookups} : Depths{passes, 0};
  }

  int room = 0;
  int num_lookups = 0;
  std::array<double, kMaxRoundLength> mtp = {};
  std::array<double, kMaxRoundLength> lookup = {};
};

// Each token of a reply tells whether the lookup would have been right, with or without a round.
void Speculator::Follow(DraftHistory& history, Tokens tokens) {
  Lookup& lookup = history.lookup;
  if (lookup.num_followed() == 0) return lookup.Follow(tokens);
  for (int next = lookup.num_followed(); next < std::ssize(tokens); ++next) {
    if (lookup.match_length() > 0) {
      const int right = lookup.Guess(tokens, 0) == tokens[next] ? 1 : 0;
      const int kind = MatchClass(lookup.match_length());
      history.acceptances.lookup[kind].Add(right, 1, kOwnKept);
      shared_.lookup[kind].Add(right, 1, kSharedKept);
    }
    lookup.Follow(tokens.first(next + 1));
  }
}

Speculator::Offer Speculator::OfferOf(const Decode& decode) const {
  const Acceptances& own = decode.history->acceptances;
  Offer offer{.room = std::min(decode.room, kMaxDrafts)};
  const double rate = own.mtp.Rate(shared_.mtp.Rate(kMtpPrior, kMtpPriorWeight), kOwnMtpWeight);
  for (int i = 1; i <= offer.room; ++i) offer.mtp[i] = rate * (1 + offer.mtp[i - 1]);

  const int match = decode.history->lookup.match_length();
  double chance = 1;
  for (int ahead = 0; match > 0 && offer.num_lookups < offer.room; ++ahead) {
    const int kind = MatchClass(match + ahead);
    chance *= own.lookup[kind].Rate(shared_.lookup[kind].Rate(kLookupPriors[kind], kSharedWeight),
                                    kOwnLookupWeight);
    if (chance < kLeastChance && limits_.draft_tokens() == 0) break;
    if (ahead < decode.unseen) continue;
    offer.lookup[offer.num_lookups + 1] = offer.lookup[offer.num_lookups] + chance;
    ++offer.num_lookups;
  }
  return offer;
}

std::optional<std::vector<Drafts>> Speculator::Choose(std::span<const Decode> decodes) {
  const auto sequences = static_cast<int>(decodes.size());
  const int spare_rows = static_cast<int>(limits_.max_round_tokens()) - sequences;
  const int fixed = std::min(static_cast<int>(limits_.draft_tokens()), spare_rows / sequences);
  if (spare_rows <= 0 || (limits_.draft_tokens() == 0 && !costs_.KnowsPlainStep(sequences)))
    return std::nullopt;
  shared_.mtp.Add(0, 0, kMtpKept);
  std::vector<Offer> offers;
  for (const Decode& decode : decodes) {
    if (limits_.lookup()) Follow(*decode.history, decode.tokens);
    decode.history->acceptances.mtp.Add(0, 0, kOwnKept);
    offers.push_back(OfferOf(decode));
  }
  const int most_passes =
      limits_.mtp() ? std::ranges::max_element(offers, {}, &Offer::room)->room : 0;
  const int most_lookups = std::ranges::max_element(offers, {}, &Offer::num_lookups)->num_lookups;

  const auto speed_of = [&](Depths most) {
    RoundShape shape{.sequences = sequences};
    double tokens = sequences;
    for (const Offer& offer : offers) {
      const Depths taken = offer.Take(most);
      shape.passes = std::max(shape.passes, taken.passes);
      shape.drafts += taken.passes + taken.lookups;
      tokens += offer.mtp[taken.passes] + offer.lookup[taken.lookups];
    }
    return shape.drafts <= spare_rows ? tokens / costs_.Estimate(shape) : 0;
  };
  Depths best{std::min(fixed, most_passes), fixed};
  if (limits_.draft_tokens() == 0) {
    double best_speed = kLeastGain * speed_of({});
    for (const int lookups : kLookupDepths) {
      for (int passes = 0; passes <= std::min(most_passes, kMostPasses); ++passes) {
        const double speed = speed_of({passes, lookups});
        if (speed > best_speed) best = {passes, lookups};
        best_speed = std::max(best_speed, speed);
      }
      if (lookups >= most_lookups) break;
    }
  }

  std::vector<Drafts> round(sequences);
  for (int i = 0; i < sequences; ++i) {
    const Decode& decode = decodes[i];
    const Depths taken = offers[i].Take(best);
    round[i].from_model = taken.passes;
    for (int j = 0; j < taken.lookups; ++j)
      round[i].looked_up.push_back(decode.history->lookup.Guess(decode.tokens, decode.unseen + j));
  }
  if (std::ranges::all_of(round, [](const Drafts& drafts) { return drafts.size() == 0; }))
    return std::nullopt;
  return round;
}

void Speculator::NoteAccepted(DraftHistory& history, const Drafts& drafts, int accepted) {
  if (drafts.size() == 0) return;
  auto& counts = drafts.from_model > 0 ? *counts_.mutable_mtp() : *counts_.mutable_lookup();
  counts.set_rounds(counts.rounds() + 1);
  counts.set_drafted(counts.drafted() + drafts.size());
  counts.set_accepted(counts.accepted() + accepted);
  counts.set_first_accepted(counts.first_accepted() + (accepted > 0 ? 1 : 0));
  if (drafts.from_model == 0) return;
  for (Acceptances* all : {&shared_, &history.acceptances})
    all->mtp.Add(accepted, std::min(accepted + 1, drafts.from_model), 1);
}

}  // namespace sluice
