#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/inputs.h"
#include "kernels/check/trial.h"
#include "kernels/formats/floats.h"
#include "kernels/ops/fused.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

using Result = LinearOp::Result;

// What a layer asks for, besides the product.
struct Form {
  const char* name;
  Result result;
  bool norm = false;
  bool bias = false;
  bool fp32_output = false;
  Activation activation;
};

constexpr Form kProjection = {"NormStoreBias", Result::kStore, true, true};
constexpr Form kResidual = {"Add", Result::kAdd, false, false, true};
constexpr Form kGate = {"NormGated", Result::kGated, true};
constexpr Form kLogits = {"NormStoreFp32", Result::kStore, true, false, true};
constexpr Form kBiasedLogits = {"NormStoreFp32Bias", Result::kStore, true, true, true};
constexpr std::array kModelForms = {kProjection, kResidual, kGate, kLogits};
constexpr std::array<Form, 17> kOtherForms = {{
    {"Store", Result::kStore},
    {"StoreBias", Result::kStore, false, true},
    {"NormStore", Result::kStore, true},
    {"StoreFp32", Result::kStore, false, false, true},
    {"StoreFp32Bias", Result::kStore, false, true, true},
    kBiasedLogits,
    {"AddBias", Result::kAdd, false, true, true},
    {"NormAdd", Result::kAdd, true, false, true},
    {"NormAddBias", Result::kAdd, true, true, true},
    {"Gated", Result::kGated},
    {"GatedBias", Result::kGated, false, true},
    {"NormGatedBias", Result::kGated, true, true},
    {"NormGeglu", Result::kGated, true, false, false, {Activation::Kind::kGeglu}},
    {"NormGatedByOutput", Result::kGatedByOutput, true},
    {"NormGluByOutput", Result::kGatedByOutput, true, false, false, {Activation::Kind::kGlu}},
    {"GegluByOutputBias", Result::kGatedByOutput, false, true, false, {Activation::Kind::kGeglu}},
    {"NormSquaredReluBias", Result::kSquaredRelu, true, true},
}};

struct LinearCase {
  Form form;
  int tokens;
  int outputs;  // A gated weight has twice as many rows.
  int cols;
  WeightFormat stored = WeightFormat::kBF16;
  RowRange fp8_rows;
  bool int8_input = false;
};

constexpr float kEpsilon = 1e-5F;

// Before a norm, rows differ in size, down to where epsilon matters.
std::vector<float> MakeInput(Random& random, const LinearCase& c, int tokens) {
  constexpr std::array kSizes = {3.0F, 0.004F, 200.0F, 1.0F, 0.1F};
  std::vector<float> input = random.Bells(tokens * c.cols);
  if (!c.form.norm) return input;
  for (size_t i = 0; i < input.size(); ++i) input[i] *= kSizes[i / c.cols % kSizes.size()];
  return input;
}

// The contract does not say how precisely a run is scaled before it is rounded to E4M3, so an input
// that is all but halfway between two codes may go to either. Those become zeros.
void AvoidTies(std::vector<float>& input, FloatType type, const std::vector<float>& scale,
               size_t run) {
  RoundTo(type, input);
  const auto scaled = [&](size_t i) {
    return input[i] * (scale.empty() ? 1 : scale[i % scale.size()]);
  };
  for (size_t start = 0; start < input.size(); start += run) {
    float largest = 0;
    for (size_t i = start; i < start + run; ++i) largest = std::max(largest, std::abs(scaled(i)));
    for (size_t i = start; i < start + run; ++i) {
      const float x = scaled(i) / largest * 448;
      if (FloatToE4M3(x * 0.9999F) != FloatToE4M3(x * 1.0001F)) input[i] = 0;
    }
  }
}

// Makes each run of 32 lie on the steps that 8 bits have, so that rounding changes nothing.
void PutOnInt8Steps(std::vector<float>& input, Random& random) {
  for (size_t start = 0; start < input.size(); start += 32) {
    const float step = std::ldexp(1.0F, -5 - random.Below(3));
    for (float& x : std::span(input).subspan(start, 32))
      x = std::clamp(std::round(x * 48), -127.0F, 127.0F) * step;
    input[start + random.Below(32)] = (random.Below(2) == 0 ? 127.0F : -127.0F) * step;
  }
}

// Rounded inputs give an error with a deviation of about 0.45 roundings, which a gate multiplies by
// its other half, and a square by its root. Unpacking a weight may round its scale and the product
// too, and its rows differ in size. The output's own rounding may differ by one unit, which is two
// roundings.
Tolerance ToleranceOf(const LinearCase& c, float rounding) {
  if (c.int8_input && c.form.norm) rounding = kInt8Rounding;
  const bool gated = c.form.result != Result::kStore && c.form.result != Result::kAdd;
  return {.of_row = (gated ? 10.0F : 4.0F) * (IsQuantised(c.stored) ? 2.0F : 1.0F) * rounding,
          .of_element = (gated ? 6.0F : 3.0F) * rounding,
          .least_rms = 1};
}

void CheckLinear(Trial& trial, const LinearCase& c) {
  Random& random = trial.random();
  const int rows = c.form.result == Result::kGated ? 2 * c.outputs : c.outputs;
  const FloatType input_type = c.form.norm ? FloatType::kF32 : trial.native();
  const FloatType output_type = c.form.fp32_output ? FloatType::kF32 : trial.native();
  Weight shape = ShapeOn(trial.backend(), c.stored, rows, c.cols, random);
  shape.int8_input = c.int8_input;
  const bool rows_differ = c.fp8_rows.count > 0 && c.fp8_rows.count < c.tokens;
  const Repeats repeats(c.tokens, rows_differ ? c.tokens : 20, random);

  const ScaleSpread spread(shape, random);
  const std::vector<float> scales = spread.Undo(random.Bells(c.form.norm ? c.cols : 0, 0.3F, 1));
  Twin& scale = trial.Add("norm", scales);
  Twin& weight = trial.Add("weight", spread.Apply(MakeWeight(shape, random)));
  Twin& bias = trial.Add("bias", random.Bells(c.form.bias ? rows : 0));
  Twin& output =
      c.form.result == Result::kAdd || c.form.result == Result::kGatedByOutput
          ? trial.AddFloats("output", repeats.Spread(random.Bells(repeats.distinct() * c.outputs)),
                            output_type)
          : trial.AddPoison("output", SizeOf(output_type) * c.tokens * c.outputs);
  const auto op = [&](Side side, void* input) {
    return LinearOp{.input = {input, input_type, c.tokens, c.cols},
                    .norm = {scale.On<float>(side), kEpsilon},
                    .weight = shape.At(weight.On(side)),
                    .bias = bias.On<float>(side),
                    .result = c.form.result,
                    .output = {output.On(side), output_type, c.tokens, c.outputs},
                    .activation = c.form.activation,
                    .fp8_rows = c.fp8_rows};
  };
  const bool quantises =
      c.fp8_rows.count > 0 && trial.backend().QuantisesInput(op(Side::kDevice, nullptr));
  std::vector<float> values = MakeInput(random, c, repeats.distinct());
  if (c.int8_input && !c.form.norm) PutOnInt8Steps(values, random);
  if (!c.form.norm) values = spread.Undo(values);
  if (quantises) AvoidTies(values, input_type, scales, op(Side::kDevice, nullptr).rounded_run());
  Twin& input = trial.AddFloats("input", repeats.Spread(values), input_type);
  trial.RunOnDevice(op(Side::kDevice, input.On(Side::kDevice)));

  const LinearOp whole = op(Side::kReference, input.On(Side::kReference));
  LinearOp part = whole;
  part.input = repeats.DistinctRows(whole.input);
  part.output = repeats.DistinctRows(whole.output);
  reference::Run(part, quantises);
  repeats.Fill(whole.output);

  Faults faults;
  faults.Compare(quantises ? "with the input in FP8, output" : "output",
                 output.ReadFloats(Side::kReference, output_type),
                 output.ReadFloats(Side::kDevice, output_type), {c.outputs},
                 ToleranceOf(c, trial.rounding()));
  faults.ThrowIfAny();
}

void Add(std::vector<KernelCheck>& checks, const LinearCase& c) {
  const int count = c.fp8_rows.count;
  checks.push_back(
      {fmt::format("Linear_{}_{}_{}Tokens_{}x{}{}{}", LabelOf(c.stored), c.form.name, c.tokens,
                   c.outputs, c.cols, count > 0 ? fmt::format("_{}Rounded", count) : "",
                   c.int8_input ? "_Int8" : ""),
       [c](Trial& trial) { CheckLinear(trial, c); }});
}

// A delta net's projections, and its gates.
void CheckPair(Trial& trial, const LinearCase& large, int small_outputs, WeightFormat small) {
  Random& random = trial.random();
  const int tokens = large.tokens;
  const int cols = large.cols;
  const std::array cases = {large, LinearCase{kLogits, tokens, small_outputs, cols, small}};
  Twin& input = trial.Add("input", MakeInput(random, large, tokens));
  Twin& scale = trial.Add("norm", random.Bells(cols, 0.3F, 1));
  std::array<LinearOp, 2> on_device;
  std::array<Twin*, 2> outputs{};
  for (size_t i = 0; i < cases.size(); ++i) {
    const LinearCase& c = cases[i];
    const std::string name = i == 0 ? "large" : "small";
    const Weight shape = ShapeOn(trial.backend(), c.stored, c.outputs, cols, random);
    const FloatType type = c.form.fp32_output ? FloatType::kF32 : trial.native();
    Twin& weight = trial.Add(name + " weight", MakeWeight(shape, random));
    Twin& bias = trial.Add(name + " bias", random.Bells(c.form.bias ? c.outputs : 0));
    outputs[i] = &trial.AddPoison(name + " output", SizeOf(type) * tokens * c.outputs);
    const auto op = [&](Side side) {
      return LinearOp{.input = {input.On(side), FloatType::kF32, tokens, cols},
                      .norm = {scale.On<float>(side), kEpsilon},
                      .weight = shape.At(weight.On(side)),
                      .bias = bias.On<float>(side),
                      .output = {outputs[i]->On(side), type, tokens, c.outputs}};
    };
    on_device[i] = op(Side::kDevice);
    reference::Run(op(Side::kReference));
  }
  trial.RunOnDevice(LinearPairOp{on_device[0], on_device[1]});
  for (size_t i = 0; i < cases.size(); ++i) {
    ExpectClose(*outputs[i], on_device[i].output.type, {cases[i].outputs},
                ToleranceOf(cases[i], trial.rounding()));
  }
}

// Matrices of 40 outputs or more, and with `small` a product beside them.
void CheckMixed(Trial& trial, const LinearCase& c, const std::vector<WeightFormat>& formats,
                std::optional<WeightFormat> small) {
  Random& random = trial.random();
  const bool gated = c.form.result == Result::kGated;
  std::array<std::vector<Weight>, 2> matrices;  // By side.
  int rows = 0;
  const auto add = [&](WeightFormat format, int outputs) {
    const Weight shape = ShapeOn(trial.backend(), format, outputs, c.cols, random);
    Twin& weight = trial.Add("weight", MakeWeight(shape, random));
    for (const Side side : {Side::kDevice, Side::kReference})
      matrices[side == Side::kDevice ? 1 : 0].push_back(shape.At(weight.On(side)));
  };
  for (const WeightFormat format : formats) {
    add(format, gated || rows == 0 ? c.outputs : 40);
    rows += matrices[0].back().rows;
  }
  constexpr int kSmallOutputs = 24;
  if (small) add(*small, kSmallOutputs);
  const int outputs = gated ? c.outputs : rows;
  const size_t bytes = SizeOf(trial.native()) * c.tokens * outputs;
  Twin& input = trial.Add("input", MakeInput(random, c, c.tokens));
  Twin& scale = trial.Add("norm", random.Bells(c.cols, 0.3F, 1));
  Twin& bias = trial.Add("bias", random.Bells(rows));
  Twin& temporary = trial.AddPoison("temporary", bytes);
  Twin& output = trial.AddPoison("output", bytes);
  Twin& beside =
      trial.AddPoison("small output", small ? sizeof(float) * c.tokens * kSmallOutputs : 0);
  const auto op = [&](Side side) {
    const std::span own = matrices[side == Side::kDevice ? 1 : 0];
    const LinearOp whole{.input = {input.On(side), FloatType::kF32, c.tokens, c.cols},
                         .norm = {scale.On<float>(side), kEpsilon},
                         .bias = bias.On<float>(side),
                         .result = c.form.result,
                         .output = {output.On(side), trial.native(), c.tokens, outputs}};
    return MixedLinearOp{whole,
                         own.first(formats.size()),
                         temporary.On(side),
                         {.input = whole.input,
                          .norm = whole.norm,
                          .weight = small ? own.back() : Weight{},
                          .output = {beside.On(side), FloatType::kF32, c.tokens, kSmallOutputs}}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  ForEachSimpleOp(op(Side::kReference), [](const auto& simple) { reference::Run(simple); });
  ExpectClose(output, trial.native(), {outputs}, ToleranceOf(c, trial.rounding()));
  if (small)
    ExpectClose(beside, FloatType::kF32, {kSmallOutputs}, ToleranceOf(c, trial.rounding()));
}

void AddMixed(std::vector<KernelCheck>& checks) {
  using enum WeightFormat;
  const auto add = [&](const LinearCase& c, const std::vector<WeightFormat>& formats,
                       std::optional<WeightFormat> small = {}) {
    std::string name = fmt::format("MixedLinear_{}_{}Tokens", c.form.name, c.tokens);
    for (const WeightFormat format : formats) name += fmt::format("_{}", LabelOf(format));
    checks.push_back({name, [=](Trial& trial) { CheckMixed(trial, c, formats, small); }});
  };
  for (const int tokens : {1, 3, 8, 20}) {
    add({kProjection, tokens, 2600, 512, kQ4_K}, {kQ4_K, kQ8_0, kQ6_K}, kBF16);
    add({kProjection, tokens, 72, 768, kQ4_K}, {kIQ4_XS, kBF16}, kQ8_0);
    add({kProjection, tokens, 72, 256, kFp8}, {kFp8, kNvfp4}, kBF16);
    add({kGate, tokens, 2600, 512, kQ4_K}, {kQ5_K, kQ8_0});
  }
}

void AddPairs(std::vector<KernelCheck>& checks, WeightFormat format,
              WeightFormat small = WeightFormat::kBF16) {
  const auto add = [&](int tokens, int outputs, int small_outputs, int cols) {
    const LinearCase large = {kProjection, tokens, outputs, cols, format};
    checks.push_back({fmt::format("LinearPair_{}And{}_{}Tokens_{}And{}x{}", LabelOf(format),
                                  LabelOf(small), tokens, outputs, small_outputs, cols),
                      [=](Trial& trial) { CheckPair(trial, large, small_outputs, small); }});
  };
  for (const int tokens : {1, 8, 16, 40, 520}) {
    add(tokens, 136, 64, tokens < 100 ? 2048 : 128);
    if (tokens > 100) continue;
    // More tiles than a GPU has multiprocessors left.
    add(tokens, 4360, 96, 256);
  }
}

void AddQuantised(std::vector<KernelCheck>& checks, WeightFormat format) {
  const auto add = [&](const Form& form, int tokens, int outputs, int cols) {
    Add(checks, {form, tokens, outputs, cols, format});
  };
  for (const Form& form : kModelForms) {
    const int outputs = form.result == Result::kStore && form.fp32_output ? 211 : 136;
    for (const int tokens : {1, 2, 3, 8, 9, 16, 17, 33, 64, 100, 256, 257, 300, 515}) {
      add(form, tokens, outputs, 384);
    }
    for (const int tokens : {1, 12, 40, 260}) add(form, tokens, 37, 128);
  }
  for (const Form& form : kOtherForms) {
    for (const int tokens : {1, 9, 33, 258}) add(form, tokens, 72, 256);
  }
  // The widths of real models.
  for (const int tokens : {1, 16, 64, 259}) {
    add(kProjection, tokens, 256, 2048);
    add(kGate, tokens, 64, 5120);
    add(kResidual, tokens, 128, 4096);
    add(kResidual, tokens, 1024, 512);
  }
  add(kResidual, 2, 24, 17408);
  add(kGate, 2, 24, 17408);
  for (const int tokens : {3, 8, 9, 16}) add(kResidual, tokens, 24, 17408);
  add(kLogits, 1000, 257, 256);
  // Enough rows for the largest tiles, and for a GPU not to split the columns.
  for (const int tokens : {1, 33, 130}) add(kLogits, tokens, 8203, 256);
  add(kGate, 100, 4104, 384);
  add(kLogits, 2, 40001, 128);
}

// Rows may end anywhere in a tile of 128 columns, and be aligned to only 16 bytes.
void AddRaggedWidths(std::vector<KernelCheck>& checks, WeightFormat format) {
  for (const int cols : {32, 96, 160, 704, 2880}) {
    for (const int tokens : {1, 3, 9, 16, 40, 260, 520}) {
      Add(checks, {kResidual, tokens, 72, cols, format});
      Add(checks, {kGate, tokens, 37, cols, format});
    }
  }
}

// Whole blocks, for which a back end may round the input to FP8.
void AddWholeBlocks(std::vector<KernelCheck>& checks, WeightFormat format) {
  const auto add = [&](const Form& form, int tokens, int outputs, int cols, RowRange rounded) {
    Add(checks, {form, tokens, outputs, cols, format, rounded});
  };
  for (const Form& form : kModelForms) {
    for (const int tokens : {1, 7, 256, 257, 300, 515}) add(form, tokens, 384, 1024, {0, tokens});
    add(form, 515, 384, 1024, {});
    add(form, 70, 128, 512, {5, 42});
  }
  for (const Form& form : kOtherForms) add(form, 262, 128, 512, {0, 262});
  add(kResidual, 263, 128, 17408, {0, 263});
}

// The products are shared between these formats, so each needs only a few cases.
void AddPacked(std::vector<KernelCheck>& checks, WeightFormat format, bool int8_input) {
  const auto add = [&](const Form& form, int tokens, int outputs, int cols) {
    Add(checks, {form, tokens, outputs, cols, format, {}, int8_input});
  };
  constexpr Form kBiasedGate = {"GatedBias", Result::kGated, false, true};
  const bool is_ragged = InfoOf(format).col_multiple == 32;
  for (const int tokens : {1, 2, 5, 7, 41}) {
    add(kResidual, tokens, 53, is_ragged ? 1120 : 1280);
    add(kBiasedGate, tokens, 13, is_ragged ? 32 : 256);
  }
  for (const int tokens : {1, 4, 270}) add(kProjection, tokens, 104, is_ragged ? 320 : 512);
  if (int8_input) return;
  for (const int tokens : {8, 12, 20, 90, 125, 520}) add(kGate, tokens, 136, is_ragged ? 352 : 768);
}

}  // namespace

void AddLinearChecks(std::vector<KernelCheck>& checks) {
  const auto add = [&](const LinearCase& c) { Add(checks, c); };
  for (const Form& form : kModelForms) {
    // Only logits have an odd width in a model: other outputs are the next op's columns.
    const int outputs = form.result == Result::kStore && form.fp32_output ? 211 : 104;
    for (const int tokens :
         {1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 25, 32, 33, 64, 65, 130, 300}) {
      add({form, tokens, outputs, 424});
    }
    for (const int tokens : {1, 6, 40}) {
      add({form, tokens, 8, 8});
      add({form, tokens, 37, 72});
      add({form, tokens, 53, 392, WeightFormat::kF16});
      add({form, tokens, 53, 392, WeightFormat::kF32});
    }
  }
  for (const Form& form : kOtherForms) {
    for (const int tokens : {1, 7, 33, 70}) add({form, tokens, 88, 136});
  }
  // The widths of real models.
  for (const int tokens : {1, 8, 33}) {
    add({kProjection, tokens, 960, 576});
    add({kGate, tokens, 1536, 576});
    add({kProjection, tokens, 384, 2560});
    add({kGate, tokens, 200, 2560});
    add({kResidual, tokens, 136, 9728});
    add({kLogits, tokens, 49153, 64});
  }
  add({kResidual, 1, 2560, 4096});
  add({kResidual, 130, 72, 9728});
  add({kGate, 530, 600, 128});
  add({kLogits, 2, 1, 16384});
  // Routers, and the gates of a delta net.
  for (const int tokens : {1, 2, 16, 100, 257}) {
    add({kLogits, tokens, 257, 2048});
    add({kLogits, tokens, 96, 5120});
  }
  add({kLogits, 1000, 257, 2048});
  for (const int tokens : {3, 4, 5, 8, 9, 13, 16}) add({kResidual, tokens, 24, 17408});
  for (const int tokens : {3, 16}) add({kGate, tokens, 24, 17408});
  // gpt-oss's router and projections.
  for (const int tokens : {1, 8, 33}) {
    add({kBiasedLogits, tokens, 32, 2880});
    add({kProjection, tokens, 136, 2880});
  }
  for (const WeightFormat format : kQuantisedFormats) {
    AddQuantised(checks, format);
    AddRaggedWidths(checks, format);
  }
  for (const WeightFormat format : kGgufFormats) {
    for (const bool int8_input : {false, true}) AddPacked(checks, format, int8_input);
  }
  for (const WeightFormat format :
       {WeightFormat::kNvfp4, WeightFormat::kMxfp4, WeightFormat::kInt4})
    AddPacked(checks, format, /*int8_input=*/true);
  for (const int tokens : {1, 4, 8}) {
    add({kResidual, tokens, 40, 17408, WeightFormat::kQ6_K});
    add({kLogits, tokens, 8203, 512, WeightFormat::kQ4_K});
  }
  AddWholeBlocks(checks, WeightFormat::kFp8Block);
  AddWholeBlocks(checks, WeightFormat::kFp8);
  AddMixed(checks);
  AddPairs(checks, WeightFormat::kQ5_K);
  AddPairs(checks, WeightFormat::kQ8_0);
  AddPairs(checks, WeightFormat::kQ8_0, WeightFormat::kQ8_0);
  AddPairs(checks, WeightFormat::kBF16);
  for (const WeightFormat format : kQuantisedFormats) AddPairs(checks, format);
}

}  // namespace sluice
