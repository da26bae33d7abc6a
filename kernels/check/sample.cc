#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/trial.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

enum class Logits : uint8_t {
  kBell,
  kFlat,
  kPeaked,
  kTied,
  kEqual,
  kRising,
  kFarFromZero,
  kNotFinite
};

struct Setting {
  const char* name;
  SampleRow row;  // A given_token, num_biases, mask or num_drafts stands for random ones.
};

constexpr auto kSettings = std::to_array<Setting>({
    {"Greedy", {.temperature = 0}},
    {"Plain", {}},
    {"Hot", {.temperature = 2}},
    {"Cold", {.temperature = 0.05F}},
    {"TinyTemperature", {.temperature = 1e-6F}},
    {"TopK1", {.top_k = 1}},
    {"TopK3", {.temperature = 1.5F, .top_k = 3}},
    {"TopK40", {.temperature = 2, .top_k = 40}},
    {"TopK700", {.temperature = 3, .top_k = 700}},
    {"TopK100000", {.temperature = 3, .top_k = 100000}},
    {"TopP", {.top_p = 0.63F}},
    {"HighTopP", {.temperature = 0.7F, .top_p = 0.95F}},
    {"TinyTopP", {.top_p = 1e-7F}},
    {"MinP", {.temperature = 1.5F, .min_p = 0.2F}},
    {"MinP1", {.min_p = 1}},
    {"TopKAndTopP", {.temperature = 2, .top_k = 12, .top_p = 0.57F}},
    {"TopPAndMinP", {.temperature = 1.5F, .top_p = 0.57F, .min_p = 0.05F}},
    {"Repetition", {.temperature = 0, .repetition_penalty = 1.6F}},
    {"Frequency", {.temperature = 0.5F, .frequency_penalty = 0.7F}},
    {"Presence", {.temperature = 0.5F, .presence_penalty = 1.9F}},
    {"Rewards",
     {.top_k = 30,
      .repetition_penalty = 0.7F,
      .frequency_penalty = -0.01F,
      .presence_penalty = -1}},
    {"Biases", {.num_biases = 4}},
    {"MostBiases", {.temperature = 0, .num_biases = kMaxLogitBiases}},
    {"MaskedGreedy", {.top_logprobs = 2, .temperature = 0, .mask = 0}},
    {"Masked", {.temperature = 0.01F, .num_biases = 30, .mask = 0}},
    {"MaskedTopK", {.temperature = 2, .top_k = 40, .top_p = 0.9F, .mask = 0}},
    {"Logprob", {.top_logprobs = 0, .temperature = 0.7F}},
    {"TopLogprobs", {.top_logprobs = kMaxTopLogprobs, .temperature = 0}},
    {"GivenToken", {.given_token = 0, .top_logprobs = 3, .presence_penalty = 1}},
    {"Verify",
     {.temperature = 0,
      .frequency_penalty = 1.5F,
      .num_drafts = 6,
      .use = SampleRow::Use::kVerify}},
    {"Draft",
     {.top_k = 20, .repetition_penalty = 1.5F, .num_drafts = 3, .use = SampleRow::Use::kDraft}},
    {"Everything",
     {.top_logprobs = 5,
      .temperature = 1.3F,
      .top_k = 50,
      .top_p = 0.83F,
      .min_p = 0.03F,
      .repetition_penalty = 1.2F,
      .frequency_penalty = 0.3F,
      .presence_penalty = 0.4F,
      .num_biases = 30,
      .mask = 0}},
});

void FillLogits(Logits kind, int index, Random& random, std::span<float> row) {
  const auto size = static_cast<int>(row.size());
  for (int token = 0; token < size; ++token) {
    float& logit = row[token] = random.Bell() * 2.5F;
    if (kind == Logits::kFlat) logit *= 0.01F;
    if (kind == Logits::kTied) logit = std::round(logit / 2);  // Both zeros are among them.
    if (kind == Logits::kEqual) logit = -1.5F;
    if (kind == Logits::kRising)
      logit = 20.0F * static_cast<float>(token) / static_cast<float>(size);
    if (kind == Logits::kFarFromZero) logit += index % 2 == 0 ? 300 : -300;
  }
  const int spot = index % 4 == 0 ? size - 1 : random.Below(size);
  if (kind == Logits::kPeaked) {
    for (int i = 0; i < 5; ++i) row[random.Below(size)] = 25 + random.Bell();
    row[spot] = 26;
  }
  if (kind == Logits::kNotFinite && index % 5 < 3) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    row[spot] =
        std::array{std::numeric_limits<float>::quiet_NaN(), kInfinity, -kInfinity}[index % 5];
  }
}

// Half of the tokens have been seen, a few of them as often as a count can say.
std::vector<TokenCount> MakeCounts(size_t size, Random& random) {
  constexpr std::array<TokenCount, 8> kSeen = {kInPrompt,     kInPrompt,     1, 2, 5, kInPrompt | 1,
                                               kInPrompt | 3, kMaxReplyCount};
  std::vector<TokenCount> counts(size);
  for (TokenCount& count : counts)
    count = random.Bits() % 2 == 0 ? 0 : kSeen[random.Bits() % kSeen.size()];
  return counts;
}

void AddBiases(SampleRow& row, int vocabulary, Random& random, std::vector<LogitBias>& biases) {
  row.first_bias = static_cast<int32_t>(biases.size());
  row.num_biases = std::min(row.num_biases, vocabulary);
  if (row.num_biases == 0) return;
  const std::vector<int32_t> tokens = random.Permutation(vocabulary);
  for (int i = 0; i < row.num_biases; ++i)
    biases.push_back({tokens[i], i % 4 == 3 ? -100 : 8 + 4 * random.Bell()});
}

// It allows one token, a few, or half of them.
void AddMask(SampleRow& row, int vocabulary, Random& random, std::vector<uint32_t>& masks) {
  if (row.mask == kNoMask) return;
  const size_t words = MaskWords(vocabulary);
  row.mask = static_cast<int32_t>(masks.size() / words);
  const int kind = random.Below(3);
  for (size_t i = 0; i < words; ++i)
    masks.push_back(kind == 2 ? static_cast<uint32_t>(random.Bits()) : 0);
  for (int i = 0; i < (kind == 1 ? 7 : 1); ++i) {
    const int token = random.Below(vocabulary);
    masks[row.mask * words + token / 32] |= 1U << token % 32;
  }
}

// The likeliest token is among them, often more than once. A cell for the next follows them.
void AddDrafts(SampleRow& row, std::span<const float> logits, Random& random,
               std::vector<int32_t>& drafts) {
  row.first_draft = static_cast<int32_t>(drafts.size());
  const auto best = static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  for (int i = 0; i < row.num_drafts; ++i)
    drafts.push_back(random.Below(2) == 0 ? best : random.Below(static_cast<int>(logits.size())));
  drafts.push_back(-1);
}

void CheckCount(Trial& trial, int num_cells, int size) {
  std::vector<int64_t> listed(num_cells);
  for (int64_t& cell : listed) cell = trial.random().Below(size);
  Twin& cells = trial.Add("cells", listed);
  Twin& counts = trial.Add("counts", MakeCounts(size, trial.random()));
  const auto op = [&](Side side) {
    return CountOp{cells.On<int64_t>(side), num_cells, counts.On<TokenCount>(side)};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  if (counts.Read<TokenCount>(Side::kDevice) != counts.Read<TokenCount>(Side::kReference))
    throw Error("the counts differ");
}

void ExpectSameResult(const SampleResult& got, const SampleResult& want, int top,
                      const std::string& where) {
  const auto expect_logprob = [&](float actual, float expected, int32_t token) {
    // Far from zero, FP32 resolves logits only to 3e-5.
    constexpr float kAllowed = 1e-4F;
    if (std::abs(actual - expected) <= kAllowed) return;
    throw Error("{}: the log-probability of token {} is {} and should be {}", where, token, actual,
                expected);
  };
  if (got.token != want.token)
    throw Error("{}: the token is {} and should be {}", where, got.token, want.token);
  if (want.token == kNoToken || top < 0) return;
  expect_logprob(got.logprob, want.logprob, want.token);
  for (int i = 0; i < top; ++i) {
    if (got.top_ids[i] != want.top_ids[i]) {
      throw Error("{}: top_ids[{}] is {} and should be {}", where, i, got.top_ids[i],
                  want.top_ids[i]);
    }
    expect_logprob(got.top_logprobs[i], want.top_logprobs[i], want.top_ids[i]);
  }
}

template <class T>
void ExpectSameState(const Twin& twin, size_t per_slot) {
  const auto expected = twin.Read<T>(Side::kReference);
  const auto actual = twin.Read<T>(Side::kDevice);
  const auto [want, got] = std::ranges::mismatch(expected, actual);
  if (want == expected.end()) return;
  const size_t index = want - expected.begin();
  throw Error("{}[{}][{}] is {} and should be {}", twin.name(), index / per_slot, index % per_slot,
              *got, *want);
}

// Row i has the setting i modulo their number. Tokens must be the reference's exactly: rounding
// changes about one draw in a million, and the inputs are fixed.
void CheckSample(Trial& trial, std::span<const Setting> settings, Logits kind, int num_rows,
                 int vocabulary) {
  Random& random = trial.random();
  const std::vector<int32_t> slots = random.Permutation(num_rows + 2);
  std::vector<float> all_logits(static_cast<size_t>(num_rows) * vocabulary);
  std::vector<SampleRow> all_rows;
  std::vector<LogitBias> all_biases;
  std::vector<uint32_t> all_masks;
  std::vector<int32_t> all_drafts;
  for (int i = 0; i < num_rows; ++i) {
    FillLogits(kind, i, random, std::span(all_logits).subspan(i * vocabulary, vocabulary));
    SampleRow& row = all_rows.emplace_back(settings[i % settings.size()].row);
    row.seed = random.Bits();
    row.position = random.Below(100000);
    row.slot = slots[i];
    row.top_logprobs = std::min(row.top_logprobs, vocabulary);
    if (row.given_token != kNoToken) row.given_token = random.Below(vocabulary);
    AddBiases(row, vocabulary, random, all_biases);
    AddMask(row, vocabulary, random, all_masks);
    AddDrafts(row, std::span(all_logits).subspan(i * vocabulary, vocabulary), random, all_drafts);
  }

  Twin& logits = trial.Add("logits", all_logits);
  Twin& rows = trial.Add("rows", all_rows);
  Twin& biases = trial.Add("biases", all_biases);
  Twin& masks = trial.Add("masks", all_masks);
  Twin& drafts = trial.Add("drafts", all_drafts);
  Twin& counts = trial.Add("counts", MakeCounts(slots.size() * vocabulary, random));
  Twin& latest = trial.AddPoison("latest_tokens", slots.size() * sizeof(int32_t));
  Twin& results = trial.AddPoison("results", num_rows * sizeof(SampleResult));
  const auto op = [&](Side side) {
    return SampleOp{.logits = {logits.On(side), FloatType::kF32, num_rows, vocabulary},
                    .rows = rows.On<SampleRow>(side),
                    .biases = biases.On<LogitBias>(side),
                    .counts = counts.On<TokenCount>(side),
                    .latest_tokens = latest.On<int32_t>(side),
                    .results = results.On<SampleResult>(side),
                    .masks = masks.On<uint32_t>(side),
                    .drafts = drafts.On<int32_t>(side)};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));

  const auto expected = results.Read<SampleResult>(Side::kReference);
  const auto actual = results.Read<SampleResult>(Side::kDevice);
  for (int i = 0; i < num_rows; ++i) {
    ExpectSameResult(actual[i], expected[i], all_rows[i].top_logprobs,
                     fmt::format("row {} ({})", i, settings[i % settings.size()].name));
  }
  ExpectSameState<int32_t>(latest, 1);
  ExpectSameState<int32_t>(drafts, 1);
  ExpectSameState<TokenCount>(counts, vocabulary);
}

void CheckShortlist(Trial& trial, Logits kind, int cols) {
  constexpr int kFirstToken = 24;
  const std::vector<SampleRow> settings = {
      {.temperature = 0}, {.top_k = 20}, {.seed = 5, .position = 9, .temperature = 0.7F}};
  const auto num_rows = static_cast<int>(settings.size());
  std::vector<float> values(settings.size() * cols);
  for (int i = 0; i < num_rows; ++i)
    FillLogits(kind, i, trial.random(), std::span(values).subspan(i * cols, cols));
  Twin& part = trial.Add("part", values);
  Twin& rows = trial.Add("rows", settings);
  Twin& lists = trial.AddPoison("lists", sizeof(float) * num_rows * 2 * ShortlistOp::kSize);
  Twin& whole = trial.AddPoison("logits", sizeof(float) * num_rows * (kFirstToken + cols));
  const auto op = [&](Side side) {
    return ShortlistOp{{part.On(side), FloatType::kF32, num_rows, cols},
                       kFirstToken,
                       rows.On<SampleRow>(side),
                       {lists.On(side), FloatType::kF32, num_rows, 2 * ShortlistOp::kSize}};
  };
  const auto scatter = [&](Side side) {
    return ScatterLogitsOp{op(side).lists,
                           {whole.On(side), FloatType::kF32, num_rows, kFirstToken + cols}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  trial.RunOnDevice(scatter(Side::kDevice));
  reference::Run(op(Side::kReference));
  reference::Run(scatter(Side::kReference));
  ExpectSameState<int32_t>(lists, 2 * ShortlistOp::kSize);
  ExpectSameState<int32_t>(whole, kFirstToken + cols);
}

}  // namespace

void AddSampleChecks(std::vector<KernelCheck>& checks) {
  const auto add = [&](std::string_view name, std::span<const Setting> settings, Logits kind,
                       int rows, int vocabulary) {
    checks.push_back({fmt::format("Sample_{}_{}x{}", name, rows, vocabulary),
                      [=](Trial& trial) { CheckSample(trial, settings, kind, rows, vocabulary); }});
  };
  for (const Setting& setting : kSettings) {
    add(setting.name, {&setting, 1}, Logits::kBell, 64, 5);
    add(setting.name, {&setting, 1}, Logits::kBell, 48, 1031);
  }
  for (const int cells : {1, 300})
    checks.push_back({fmt::format("Sample_Count_{}", cells),
                      [=](Trial& trial) { CheckCount(trial, cells, 100); }});
  // All the settings in one batch.
  constexpr int kAll = kSettings.size();
  for (const auto& [name, kind] : {std::pair{"Flat", Logits::kFlat},
                                   {"Peaked", Logits::kPeaked},
                                   {"Tied", Logits::kTied},
                                   {"Equal", Logits::kEqual},
                                   {"Rising", Logits::kRising},
                                   {"FarFromZero", Logits::kFarFromZero},
                                   {"NotFinite", Logits::kNotFinite}}) {
    add(name, kSettings, kind, 5 * kAll, 67);
    add(name, kSettings, kind, 2 * kAll, 4099);
    for (const int cols : {67, 4099}) {
      checks.push_back({fmt::format("Sample_Shortlist_{}_{}", name, cols),
                        [=, logits = kind](Trial& trial) { CheckShortlist(trial, logits, cols); }});
    }
  }
  // Real vocabularies. The reference sorts each row, so they get few.
  add("Flat", kSettings, Logits::kFlat, kAll, 32001);
  add("Tied", kSettings, Logits::kTied, kAll, 32001);
  add("Peaked", kSettings, Logits::kPeaked, kAll, 49152);
  for (const Setting& setting : kSettings) {
    const std::string_view name = setting.name;
    if (name == "Plain" || name == "TopK100000" || name == "HighTopP" || name == "Everything") {
      add(name, {&setting, 1}, Logits::kBell, 1, 248320);
    }
  }
}

}  // namespace sluice
