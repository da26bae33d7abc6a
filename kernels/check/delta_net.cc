#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/inputs.h"
#include "kernels/check/segments.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

constexpr int kTaps = kConvTaps;

enum class Decay : uint8_t { kByHead, kSlow, kFast, kErratic };

struct Net {
  int key_heads = 2;
  int group = 2;
  int key_dim = 128;
  int value_dim = 128;
  Decay decay = Decay::kByHead;
  int period = 0;  // If not 0, q, k and v repeat after this many tokens.
  int log_entries = 0;
  int key_run = 1;

  int value_heads() const { return key_heads * group; }
  int keys() const { return key_heads * key_dim; }
  int values() const { return value_heads() * value_dim; }
  int channels() const { return 2 * keys() + values(); }
  size_t matrix_floats() const { return static_cast<size_t>(key_dim) * value_dim; }
  int history_cols() const { return 2 * key_dim + value_dim; }
  DeltaNetOp layout(float* states = nullptr) const {
    return {.num_key_heads = key_heads,
            .num_value_heads = value_heads(),
            .key_dim = key_dim,
            .value_dim = value_dim,
            .log_entries = log_entries,
            .states = states,
            .key_run = key_run};
  }
  size_t head_floats() const { return layout().head_state_floats(); }
  size_t block_floats() const { return value_heads() * head_floats(); }
};

// Of q, k and v, with `each` numbers for a channel. Queries resemble their keys: if the two were
// all but orthogonal, the norm would magnify the rounding in a first token's output without bound.
std::vector<float> MakeChannels(const Net& net, int each, Random& random) {
  std::vector<float> values = random.Bells(net.channels() * each);
  const int keys = net.keys() * each;
  for (int i = 0; i < keys; ++i) values[i] = 0.4F * values[i] + 0.9F * values[keys + i];
  return values;
}

// Each channel's have the same length, or a few channels would hold most of every sum and its
// error.
std::vector<float> MakeTaps(const Net& net, Random& random) {
  std::vector<float> taps = MakeChannels(net, kTaps, random);
  for (size_t first = 0; first < taps.size(); first += kTaps) {
    const std::span own = std::span(taps).subspan(first, kTaps);
    const float length = std::sqrt(std::inner_product(own.begin(), own.end(), own.begin(), 0.0F));
    for (float& tap : own) tap *= 0.8F / length;
  }
  return taps;
}

// silu(z) stays within 0.31 of 0. A gate far above the others would magnify its error alone.
std::vector<float> MakeQkvz(const Net& net, int tokens, Random& random) {
  std::vector<float> qkvz;
  const size_t cols = net.channels() + net.values();
  for (int token = 0; token < tokens; ++token) {
    std::vector<float> row = MakeChannels(net, 1, random);
    if (net.period > 0 && token >= net.period) {
      std::copy_n(&qkvz[(token - net.period) * cols], row.size(), row.begin());
    }
    for (int i = 0; i < net.values(); ++i) row.push_back(random.Between(-3, 0.5F));
    qkvz.insert(qkvz.end(), row.begin(), row.end());
  }
  return qkvz;
}

std::vector<float> MakeGates(const Net& net, int tokens, Random& random) {
  std::vector<float> ba = random.Bells(2 * tokens * net.value_heads());
  for (size_t i = 0; i < ba.size(); ++i) {
    if (i / net.value_heads() % 2 == 0) {
      ba[i] *= 2;
    } else if (net.decay == Decay::kFast) {
      ba[i] += 3;
    } else if (net.decay == Decay::kErratic) {
      ba[i] = random.Below(8) == 0 ? random.Between(5, 120) : 10 * ba[i] - 20;
    }
  }
  return ba;
}

std::vector<float> MakeALog(const Net& net) {
  constexpr std::array kRates = {0.05F, 0.4F, 0.005F, 2.0F, 0.15F};
  std::vector<float> logs(net.value_heads());
  for (size_t head = 0; head < logs.size(); ++head) {
    const std::array by_decay = {kRates[head % kRates.size()], 1e-4F, 16.0F, 1.5F};
    logs[head] = std::log(by_decay.at(static_cast<size_t>(net.decay)));
  }
  return logs;
}

// Of any length. What lies beyond stays as it is.
void MakeLog(const Net& net, float* state, Random& random) {
  if (net.log_entries == 0) return;
  const float deviation = 1 / std::sqrt(static_cast<float>(net.key_dim));
  const int length = random.Below(net.log_entries + 1);
  float* header = state + net.layout().log_offset();
  header[0] = static_cast<float>(length);
  for (int entry = 0; entry < length; ++entry) {
    header[1 + entry] = random.Between(0.7F, 1);
    float* u = std::ranges::copy(random.Bells(net.key_dim, deviation),
                                 state + net.layout().log_entry_offset(entry))
                   .out;
    std::ranges::copy(random.Bells(net.value_dim, 0.5F), u);
  }
}

// NaN, but for the blocks that are read.
std::vector<float> MakeStates(const Net& net, const SegmentLayout& layout, FloatType native,
                              Random& random) {
  std::vector states(layout.num_blocks * net.block_floats(),
                     std::numeric_limits<float>::quiet_NaN());
  const float deviation = 1 / std::sqrt(static_cast<float>(net.key_dim));
  for (const int block : layout.filled) {
    std::array<std::vector<float>, kTaps - 1> past;
    for (std::vector<float>& row : past) {
      row = MakeChannels(net, 1, random);
      RoundTo(native, row);
    }
    for (int head = 0; head < net.value_heads(); ++head) {
      float* to = &states[block * net.block_floats() + head * net.head_floats()];
      MakeLog(net, to, random);
      to = std::ranges::copy(random.Bells(net.matrix_floats(), deviation), to).out;
      const int query = net.layout().key_head_of(head) * net.key_dim;
      for (const std::vector<float>& row : past) {
        to = std::copy_n(&row[query], net.key_dim, to);
        to = std::copy_n(&row[net.keys() + query], net.key_dim, to);
        to = std::copy_n(&row[2 * net.keys() + head * net.value_dim], net.value_dim, to);
      }
    }
  }
  return states;
}

// A decode is FP32 up to its output. A prompt may round q, k, v, the state and four products on the
// way to the native type, each for an error with a deviation of 0.45 roundings: 1.3 in all. That
// does not grow with the length, since the rule corrects the state. But after a silu the elements
// differ in size, and the largest have three times the usual error.
constexpr float kFp32Rounding = 0x1p-17F;
constexpr float kRoundingsOfRow = 16;
constexpr float kRoundingsOfElement = 8;

void CompareOutputs(const Trial& trial, const Net& net, const SegmentLayout& layout,
                    const Twin& output, Faults& faults) {
  const std::vector<float> expected = output.ReadFloats(Side::kReference, trial.native());
  const std::vector<float> actual = output.ReadFloats(Side::kDevice, trial.native());
  const auto compare = [&](const std::string& name, size_t first, size_t rows, float rounding) {
    const auto part = [&](std::span<const float> all) {
      return all.subspan(first * net.values(), rows * net.values());
    };
    faults.Compare(name, part(expected), part(actual), {net.value_dim, net.value_heads()},
                   {.of_row = kRoundingsOfRow * rounding,
                    .of_element = kRoundingsOfElement * rounding + 2 * trial.rounding(),
                    .least_rms = 0.1F});
  };
  compare("the decodes' output", 0, layout.num_decodes, kFp32Rounding);
  for (int i = layout.num_decodes; i < std::ssize(layout.spans); ++i) {
    const SequenceSpan& span = layout.spans[i];
    compare(fmt::format("span {}'s output", i), span.first_row, span.length, trial.rounding());
  }
}

void CompareStates(const Trial& trial, const Net& net, const SegmentLayout& layout,
                   const Twin& states, Faults& faults) {
  const auto expected = states.Read<float>(Side::kReference);
  auto actual = states.Read<float>(Side::kDevice);
  std::map<int, Segment> last_writers;
  for (const Segment& segment : layout.segments) last_writers[segment.to_state] = segment;
  if (layout.mode == Batch::Mode::kTentative) last_writers.clear();
  for (int block = 0; block < layout.num_blocks; ++block) {
    const size_t start = block * net.block_floats();
    if (!last_writers.contains(block)) {
      const auto bytes = [&](std::span<const float> all) {
        return std::as_bytes(all.subspan(start, net.block_floats()));
      };
      if (std::ranges::equal(bytes(expected), bytes(actual))) continue;
      faults.Add(fmt::format("block {} changed, though no segment writes it", block));
      continue;
    }
    for (int head = 0; head < net.value_heads() && net.log_entries > 0; ++head) {
      const float length = actual[start + head * net.head_floats() + net.layout().log_offset()];
      if (!(length >= 0 && length <= static_cast<float>(net.log_entries)))
        throw Error("block {} has a log of {} entries", block, length);
    }
    reference::ApplyLog(net.layout(actual.data()), block);
    const auto of_heads = [&](const std::vector<float>& all, size_t first, size_t end) {
      std::vector<float> part;
      for (int head = 0; head < net.value_heads(); ++head) {
        const float* state = &all[start + head * net.head_floats()];
        part.insert(part.end(), state + first, state + end);
      }
      return part;
    };
    const Segment& segment = last_writers[block];
    const std::string name =
        fmt::format("after span {}'s segment of {} from row {} (block {} to {}), ",
                    layout.span_of_row[segment.first_row], segment.length, segment.first_row,
                    segment.from_state, block);
    const float rounding =
        segment.first_row < layout.num_decodes ? kFp32Rounding : trial.rounding();
    const size_t matrix = net.matrix_floats();
    faults.Compare(name + "S", of_heads(expected, 0, matrix), of_heads(actual, 0, matrix),
                   {net.key_dim, net.value_dim},
                   {.of_row = kRoundingsOfRow * rounding,
                    .of_element = kRoundingsOfElement * rounding,
                    .rows_together = net.value_dim});
    const size_t log = net.layout().log_offset();
    faults.Compare(name + "history", of_heads(expected, matrix, log), of_heads(actual, matrix, log),
                   {net.history_cols(), kTaps - 1}, {});
  }
}

void CheckDeltaNet(Trial& trial, Net net, const std::vector<Sequence>& sequences) {
  net.log_entries = trial.backend().delta_log_entries();
  Random& random = trial.random();
  const SegmentLayout layout(sequences, random);
  const int tokens = layout.num_tokens;
  const FloatType native = trial.native();

  const std::array batches = layout.AddTo(trial);
  Twin& qkvz = trial.AddFloats("qkvz", MakeQkvz(net, tokens, random), native);
  Twin& ba = trial.Add("ba", MakeGates(net, tokens, random));
  Twin& taps = trial.Add("taps", MakeTaps(net, random));
  Twin& a_log = trial.Add("a_log", MakeALog(net));
  Twin& dt_bias = trial.Add("dt_bias", random.Bells(net.value_heads(), 0.7F));
  Twin& scale = trial.Add("norm", random.Bells(net.value_dim, 0.2F, 1));
  Twin& states = trial.Add("states", MakeStates(net, layout, native, random));
  Twin& output = trial.AddPoison("output", SizeOf(native) * tokens * net.values());
  const auto op = [&](Side side) {
    return DeltaNetOp{.batch = batches.at(static_cast<size_t>(side)),
                      .qkvz = {qkvz.On(side), native, tokens, net.channels() + net.values()},
                      .ba = {ba.On(side), FloatType::kF32, tokens, 2 * net.value_heads()},
                      .num_key_heads = net.key_heads,
                      .num_value_heads = net.value_heads(),
                      .key_dim = net.key_dim,
                      .value_dim = net.value_dim,
                      .log_entries = net.log_entries,
                      .taps = taps.On<float>(side),
                      .a_log = a_log.On<float>(side),
                      .dt_bias = dt_bias.On<float>(side),
                      // So large that the norm does not hide the scale of q.
                      .norm = {scale.On<float>(side), 0.02F / static_cast<float>(net.key_dim)},
                      .states = states.On<float>(side),
                      .output = {output.On(side), native, tokens, net.values()},
                      .key_run = net.key_run};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));

  Faults faults;
  if (layout.has_outputs()) CompareOutputs(trial, net, layout, output, faults);
  CompareStates(trial, net, layout, states, faults);
  faults.ThrowIfAny();
}

}  // namespace

void AddDeltaNetChecks(std::vector<KernelCheck>& checks) {
  const auto add = [&](const std::string& name, const Net& net,
                       const std::vector<Sequence>& sequences) {
    checks.push_back({fmt::format("DeltaNet_{}x{}_{}To{}Heads_{}", net.key_dim, net.value_dim,
                                  net.key_heads, net.value_heads(), name),
                      [=](Trial& trial) { CheckDeltaNet(trial, net, sequences); }});
  };
  for (const Net& net : {Net{}, Net{2, 3}, Net{3, 1, 16, 16}, Net{2, 2, 32, 32}, Net{2, 2, 16, 32},
                         Net{1, 5, 64, 24}, Net{2, 2, 8, 8}, Net{1, 2, 40, 72}}) {
    add("Decode", net, SegmentedDecodes());
    add("Prefill", net, SegmentedPrompts());
    add("Mixed", net, SegmentedMixed());
    add("Short", net, SegmentedShort(Batch::Mode::kWhole));
    add("Tentative", net, SegmentedShort(Batch::Mode::kTentative));
    add("Replay", net, SegmentedShort(Batch::Mode::kReplay));
  }
  add("RunsOfKeys", {.key_heads = 4, .group = 3, .key_dim = 32, .key_run = 2}, SegmentedMixed());
  add("OneDecode", {16, 2}, {{{1}}});
  add("Mixed", {16, 2}, {{{1}}, {{16, 20}, From::kZero, To::kNew}});
  add("Mixed", {16, 3}, {{{1}}, {{34}}});
  add("ManyDecodes", {2, 2, 32, 32}, std::vector<Sequence>(130, {{1}}));
  add("ManyPrompts", {2, 2, 32, 32}, std::vector<Sequence>(40, {{2, 1}, From::kSharedBlock}));

  const Net pair = {.key_heads = 1};
  for (const int length : {1, 2, 3, 4, 31, 32, 33, 64, 100, 300}) {
    add(fmt::format("FromZero_{}Tokens", length), pair, {{{length}, From::kZero}});
    add(fmt::format("InPlace_{}Tokens", length), pair, {{{length}}});
  }
  const std::vector<int> cuts = {1, 1, 2, 3, 32, 1, 31, 33, 16, 70, 2};
  add("SegmentsInPlace", pair, {{cuts}});
  add("SegmentsToNewBlocks", pair, {{cuts, From::kOwnBlock, To::kNew}});
  add("SegmentsFromZero", pair, {{cuts, From::kZero, To::kNew}});
  add("SegmentsToAndFro", pair, {{{1}}, {cuts, From::kOwnBlock, To::kAlternate}});

  const std::vector<Sequence> both = {{{1}}, {{1}, From::kZero}, {{200}}, {{40}, From::kZero}};
  add("SlowDecay", {.key_heads = 1, .decay = Decay::kSlow}, both);
  add("FastDecay", {.key_heads = 1, .decay = Decay::kFast}, both);
  add("ErraticDecay", {.key_heads = 1, .decay = Decay::kErratic}, both);
  add("IdenticalTokens", {.key_heads = 1, .period = 1}, both);
  add("IdenticalTokensSlowDecay", {.key_heads = 1, .decay = Decay::kSlow, .period = 1}, both);
  add("AlternatingTokensSlowDecay", {.key_heads = 1, .decay = Decay::kSlow, .period = 2}, both);
  add("SlowDecay_2100Tokens", {.key_heads = 1, .decay = Decay::kSlow}, {{{2100}, From::kZero}});
}

}  // namespace sluice
