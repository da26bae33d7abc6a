#include <algorithm>
#include <cmath>
#include <limits>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/inputs.h"
#include "kernels/check/segments.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

constexpr FloatType kF32 = FloatType::kF32;
constexpr float kFp32Rounding = 0x1p-17F;

std::vector<float> Between(size_t count, float low, float high, Random& random) {
  std::vector<float> values(count);
  for (float& value : values) value = random.Between(low, high);
  return values;
}

// NaN, but for the blocks that are read. A block that nothing writes must stay so.
Twin& AddStates(Trial& trial, const SegmentLayout& layout, size_t block_floats) {
  std::vector states(layout.num_blocks * block_floats, std::numeric_limits<float>::quiet_NaN());
  for (const int block : layout.filled)
    std::ranges::copy(trial.random().Bells(block_floats), &states[block * block_floats]);
  return trial.Add("states", states);
}

// Columns that are not the op's come first. silu(z) stays within 0.31 of 0: a gate far above the
// others would magnify its error alone.
Twin& AddGates(Trial& trial, int tokens, int cols) {
  return trial.AddFloats("gates", Between(tokens * cols, -3, 0.5F, trial.random()), trial.native());
}

// Mostly small, but for a few past where softplus is the identity.
std::vector<float> MakeSteps(size_t count, Random& random) {
  std::vector<float> steps = random.Bells(count, 1.5F, -2);
  for (float& step : steps) step = random.Below(200) == 0 ? 22 : step;
  return steps;
}

void CheckConv(Trial& trial, int channels, bool biased, const std::vector<Sequence>& sequences) {
  Random& random = trial.random();
  const SegmentLayout layout(sequences, random);
  const std::array batches = layout.AddTo(trial);
  const int tokens = layout.num_tokens;
  const FloatType native = trial.native();
  Twin& input = trial.AddFloats("input", random.Bells(tokens * (channels + 24)), native);
  Twin& taps = trial.Add("taps", random.Bells(channels * kConvTaps, 0.5F));
  Twin& biases = trial.Add("biases", random.Bells(biased ? channels : 0));
  Twin& states = AddStates(trial, layout, (kConvTaps - 1) * channels);
  Twin& output = trial.AddPoison("output", SizeOf(native) * tokens * channels);
  const auto op = [&](Side side) {
    return ConvOp{.batch = batches.at(static_cast<size_t>(side)),
                  .input = {input.On(side), native, tokens, channels + 24},
                  .taps = taps.On<float>(side),
                  .biases = biases.On<float>(side),
                  .states = states.On<float>(side),
                  .output = {output.On(side), native, tokens, channels}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  ExpectClose(states, kF32, {channels}, {});
  if (!layout.has_outputs()) return;
  ExpectClose(output, native, {channels},
              {.of_row = kFp32Rounding, .of_element = 2 * trial.rounding(), .least_rms = 1});
}

// It is FP32 up to its output.
void CheckMamba1(Trial& trial, int channels, const std::vector<Sequence>& sequences) {
  constexpr int kDim = Mamba1Op::kStateDim;
  Random& random = trial.random();
  const SegmentLayout layout(sequences, random);
  const std::array batches = layout.AddTo(trial);
  const int tokens = layout.num_tokens;
  const FloatType native = trial.native();
  Twin& x = trial.AddFloats("x", random.Bells(tokens * channels), native);
  Twin& gates = AddGates(trial, tokens, channels + 24);
  Twin& steps = trial.AddFloats("steps", MakeSteps(tokens * channels, random), native);
  Twin& bc = trial.Add("bc", random.Bells(tokens * 2 * kDim, 0.1F));
  Twin& b_scale = trial.Add("b_norm", random.Bells(kDim, 0.3F, 1));
  Twin& c_scale = trial.Add("c_norm", random.Bells(kDim, 0.3F, 1));
  Twin& a_log = trial.Add("a_log", Between(channels * kDim, -6, 2, random));
  Twin& dt_bias = trial.Add("dt_bias", random.Bells(channels));
  Twin& skips = trial.Add("skips", random.Bells(channels, 0.5F, 1));
  Twin& states = AddStates(trial, layout, kDim * channels);
  Twin& output = trial.AddPoison("output", SizeOf(native) * tokens * channels);
  const auto op = [&](Side side) {
    return Mamba1Op{.batch = batches.at(static_cast<size_t>(side)),
                    .x = {x.On(side), native, tokens, channels},
                    .gates = {gates.On(side), native, tokens, channels + 24},
                    .steps = {steps.On(side), native, tokens, channels},
                    .bc = {bc.On(side), kF32, tokens, 2 * kDim},
                    .b_norm = {b_scale.On<float>(side), 0.002F},
                    .c_norm = {c_scale.On<float>(side), 0.005F},
                    .a_log = a_log.On<float>(side),
                    .dt_bias = dt_bias.On<float>(side),
                    .skips = skips.On<float>(side),
                    .states = states.On<float>(side),
                    .output = {output.On(side), native, tokens, channels}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  const Tolerance of_state = {
      .of_row = 16 * kFp32Rounding, .of_element = 8 * kFp32Rounding, .least_rms = 1};
  Tolerance of_output = of_state;
  of_output.of_element += 2 * trial.rounding();
  if (layout.has_outputs()) ExpectClose(output, native, {channels}, of_output);
  ExpectClose(states, kF32, {channels}, of_state);
}

struct Heads {
  int heads = 4;
  int groups = 2;
  int head_dim = 64;
  int state_dim = 128;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::infinity();
};

// b and c come out of a silu, as in a model. With both signs, a large step's product with c would
// now and then cancel, and leave a row of output that is nothing but the rounding of its terms.
std::vector<float> MakeXbc(int tokens, size_t inner, size_t channels, Random& random) {
  std::vector<float> xbc = random.Bells(tokens * channels);
  for (size_t i = 0; i < xbc.size(); ++i) {
    if (i % channels >= inner) xbc[i] = 3 * xbc[i] / (1 + std::exp(-3 * xbc[i]));
  }
  return xbc;
}

// A prompt may round the state, the scaled x and the scores to the native type, each for an error
// with a deviation of 0.45 roundings. A decode is FP32 up to its output.
void CheckMamba2(Trial& trial, const Heads& shape, const std::vector<Sequence>& sequences) {
  Random& random = trial.random();
  const SegmentLayout layout(sequences, random);
  const std::array batches = layout.AddTo(trial);
  const int tokens = layout.num_tokens;
  const FloatType native = trial.native();
  const int inner = shape.heads * shape.head_dim;
  const int channels = inner + 2 * shape.groups * shape.state_dim;
  Twin& xbc = trial.AddFloats("xbc", MakeXbc(tokens, inner, channels, random), native);
  Twin& gates = AddGates(trial, tokens, inner + 24);
  Twin& steps = trial.Add("steps", MakeSteps(tokens * shape.heads, random));
  Twin& a_log = trial.Add("a_log", Between(shape.heads, -5, 1, random));
  Twin& dt_bias = trial.Add("dt_bias", random.Bells(shape.heads));
  Twin& skips = trial.Add("skips", random.Bells(shape.heads, 1, 3));
  Twin& states = AddStates(trial, layout, inner * shape.state_dim);
  Twin& output = trial.AddPoison("output", SizeOf(native) * tokens * inner);
  const auto op = [&](Side side) {
    return Mamba2Op{.batch = batches.at(static_cast<size_t>(side)),
                    .xbc = {xbc.On(side), native, tokens, channels},
                    .gates = {gates.On(side), native, tokens, inner + 24},
                    .steps = {steps.On(side), kF32, tokens, shape.heads},
                    .num_heads = shape.heads,
                    .num_groups = shape.groups,
                    .head_dim = shape.head_dim,
                    .state_dim = shape.state_dim,
                    .a_log = a_log.On<float>(side),
                    .dt_bias = dt_bias.On<float>(side),
                    .skips = skips.On<float>(side),
                    .least_step = shape.least_step,
                    .most_step = shape.most_step,
                    .states = states.On<float>(side),
                    .output = {output.On(side), native, tokens, inner}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  const float rounding = layout.num_decodes == tokens ? kFp32Rounding : trial.rounding();
  if (layout.has_outputs()) {
    ExpectClose(output, native, {shape.head_dim, shape.heads},
                {.of_row = 16 * rounding, .of_element = 2 * trial.rounding(), .least_rms = 1});
  }
  ExpectClose(
      states, kF32, {shape.state_dim, shape.head_dim},
      {.of_row = 16 * rounding, .of_element = 4 * rounding, .rows_together = shape.head_dim});
}

struct KdaCase {
  int heads;
  int dim;
  float forgetting = -5;  // The mean of dt_bias. Far above 0, every token decays the most.
  // Without chunks, it is FP32 up to its output, which may be rounded before its norm and after.
  // With them it rounds as the delta net's prompts do, and has their tolerance.
  bool in_chunks = false;
};

void CheckKda(Trial& trial, const KdaCase& c, const std::vector<Sequence>& sequences) {
  const int heads = c.heads;
  const int dim = c.dim;
  const float of_row = c.in_chunks ? 16 * trial.rounding() : 4 * kFp32Rounding;
  const float of_element = c.in_chunks ? 8 * trial.rounding() : 0;
  Random& random = trial.random();
  const SegmentLayout layout(sequences, random);
  const std::array batches = layout.AddTo(trial);
  const int tokens = layout.num_tokens;
  const FloatType native = trial.native();
  const int width = heads * dim;
  Twin& qkv = trial.AddFloats("qkv", random.Bells(tokens * 3 * width, 1, 0.7F), native);
  Twin& forget = trial.AddFloats("forget", random.Bells(tokens * width, 2), native);
  Twin& betas = trial.Add("betas", random.Bells(tokens * heads));
  Twin& gates = trial.AddFloats("gates", random.Bells(tokens * width), native);
  Twin& a_log = trial.Add("a_log", Between(heads, -0.5F, 0.5F, random));
  Twin& dt_bias = trial.Add("dt_bias", random.Bells(width, 2, c.forgetting));
  Twin& scale = trial.Add("norm", random.Bells(dim, 0.3F, 1));
  Twin& states = AddStates(trial, layout, width * dim);
  Twin& output = trial.AddPoison("output", SizeOf(native) * tokens * width);
  const auto op = [&](Side side) {
    return KdaOp{.batch = batches.at(static_cast<size_t>(side)),
                 .qkv = {qkv.On(side), native, tokens, 3 * width},
                 .forget = {forget.On(side), native, tokens, width},
                 .betas = {betas.On(side), kF32, tokens, heads},
                 .gates = {gates.On(side), native, tokens, width},
                 .num_heads = heads,
                 .head_dim = dim,
                 .a_log = a_log.On<float>(side),
                 .dt_bias = dt_bias.On<float>(side),
                 .lower_bound = -5,
                 .norm = {scale.On<float>(side), 1e-3F},
                 .states = states.On<float>(side),
                 .output = {output.On(side), native, tokens, width}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  if (layout.has_outputs()) {
    ExpectClose(
        output, native, {dim, heads},
        {.of_row = of_row, .of_element = of_element + 3 * trial.rounding(), .least_rms = 1});
  }
  ExpectClose(
      states, kF32, {dim, dim},
      {.of_row = of_row, .of_element = of_element + 4 * kFp32Rounding, .rows_together = dim});
}

void CheckGroupNorm(Trial& trial, GroupNormOp::Stage stage, int tokens, int cols, int group_size) {
  constexpr int kGroups = 3;
  Random& random = trial.random();
  std::vector<float> inputs = random.Bells(tokens * cols);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] *= i / group_size % 2 == 0 ? 0.03F : 5;
  Twin& values = trial.AddFloats("values", inputs, trial.native());
  Twin& scale = trial.Add("norm", random.Bells(cols, 0.3F, 1));
  Twin& means = trial.Add("means", Between(tokens * kGroups, 0, 0.01F, random));
  const auto op = [&](Side side) {
    return GroupNormOp{.stage = stage,
                       .values = {values.On(side), trial.native(), tokens, cols},
                       .group_size = group_size,
                       .norm = {scale.On<float>(side), 1e-3F},
                       .means = {means.On(side), kF32, tokens, kGroups},
                       .group = 1};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));
  ExpectClose(values, trial.native(), {cols}, {.of_element = 2 * trial.rounding()});
  ExpectClose(means, kF32, {kGroups}, {.of_element = kFp32Rounding});
}

}  // namespace

void AddStateSpaceChecks(std::vector<KernelCheck>& checks) {
  const auto add = [&](const std::string& name, auto check, const auto&... arguments) {
    checks.push_back({"StateSpace_" + name, [=](Trial& trial) { check(trial, arguments...); }});
  };
  const std::vector<int> cuts = {1, 1, 2, 3, 32, 1, 31, 33, 16, 70, 2};
  const std::vector<std::pair<std::string, std::vector<Sequence>>> batches = {
      {"Decode", SegmentedDecodes()},
      {"Prefill", SegmentedPrompts()},
      {"Mixed", SegmentedMixed()},
      {"Tentative", SegmentedShort(Batch::Mode::kTentative)},
      {"Replay", SegmentedShort(Batch::Mode::kReplay)},
      {"SegmentsInPlace", {{cuts}}},
      {"SegmentsFromZero", {{cuts, From::kZero, To::kNew}}},
      {"SegmentsToAndFro", {{{1}}, {cuts, From::kOwnBlock, To::kAlternate}}}};
  for (const auto& [name, sequences] : batches) {
    for (const int channels : {8, 136, 520}) {
      add(fmt::format("Conv_{}_{}", channels, name), CheckConv, channels, channels > 8, sequences);
      add(fmt::format("Mamba1_{}_{}", channels, name), CheckMamba1, channels, sequences);
    }
    for (const auto& [heads, dim] : {std::pair{2, 128}, {5, 40}})
      add(fmt::format("Kda_{}x{}_{}", heads, dim, name), CheckKda, KdaCase{heads, dim}, sequences);
    for (const Heads& shape : {Heads{}, Heads{2, 1, 64, 256}, Heads{3, 3, 80, 136},
                               Heads{6, 2, 8, 8, 0.1F, 0.5F}, Heads{3, 1, 24, 16}}) {
      add(fmt::format("Mamba2_{}x{}_{}", shape.head_dim, shape.state_dim, name), CheckMamba2, shape,
          sequences);
    }
  }
  const std::vector<Sequence> long_prompt = {{{1500}, From::kZero}};
  add("Mamba1_LongPrompt", CheckMamba1, 40, long_prompt);
  add("Mamba2_LongPrompt", CheckMamba2, Heads{3, 1, 16, 128}, long_prompt);
  add("Kda_LongPrompt", CheckKda, KdaCase{1, 64}, long_prompt);
  const std::vector<Sequence> long_and_others = {
      {{1}}, {{33, 1, 270, 64}, From::kOwnBlock, To::kAlternate}, {{45}, From::kZero, To::kNew}};
  add("Kda_Chunks", CheckKda, KdaCase{2, 128, -5, true}, long_and_others);
  add("Kda_Chunks_Forgetful", CheckKda, KdaCase{1, 128, 9, true}, long_and_others);

  using enum GroupNormOp::Stage;
  for (const int tokens : {1, 37}) {
    add(fmt::format("GroupNorm_{}x3x24", tokens), CheckGroupNorm, kWhole, tokens, 72, 24);
    add(fmt::format("GroupNorm_{}x3072", tokens), CheckGroupNorm, kWhole, tokens, 3072, 3072);
    add(fmt::format("GroupNorm_Measure_{}", tokens), CheckGroupNorm, kMeasure, tokens, 1544, 3088);
    add(fmt::format("GroupNorm_Apply_{}", tokens), CheckGroupNorm, kApply, tokens, 1544, 3088);
  }
}

}  // namespace sluice
