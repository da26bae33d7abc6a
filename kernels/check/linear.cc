#include <array>
#include <cmath>

#include "common/error.h"
#include "kernels/check/families.h"
#include "kernels/check/trial.h"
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
};

constexpr Form kProjection = {"NormStoreBias", Result::kStore, true, true};
constexpr Form kResidual = {"Add", Result::kAdd, false, false, true};
constexpr Form kGate = {"NormGated", Result::kGated, true};
constexpr Form kLogits = {"NormStoreFp32", Result::kStore, true, false, true};
constexpr std::array kModelForms = {kProjection, kResidual, kGate, kLogits};
constexpr std::array<Form, 12> kOtherForms = {{
    {"Store", Result::kStore},
    {"StoreBias", Result::kStore, false, true},
    {"NormStore", Result::kStore, true},
    {"StoreFp32", Result::kStore, false, false, true},
    {"StoreFp32Bias", Result::kStore, false, true, true},
    {"NormStoreFp32Bias", Result::kStore, true, true, true},
    {"AddBias", Result::kAdd, false, true, true},
    {"NormAdd", Result::kAdd, true, false, true},
    {"NormAddBias", Result::kAdd, true, true, true},
    {"Gated", Result::kGated},
    {"GatedBias", Result::kGated, false, true},
    {"NormGatedBias", Result::kGated, true, true},
}};

struct LinearCase {
  Form form;
  int tokens;
  int outputs;  // A gated weight has twice as many rows.
  int cols;
  FloatType stored = FloatType::kBF16;
};

constexpr float kEpsilon = 1e-5F;

// Before a norm, rows differ in size, down to where epsilon matters.
std::vector<float> MakeInput(Random& random, const LinearCase& c) {
  constexpr std::array kSizes = {3.0F, 0.004F, 200.0F, 1.0F, 0.1F};
  std::vector<float> input = random.Bells(c.tokens * c.cols);
  if (!c.form.norm) return input;
  for (size_t i = 0; i < input.size(); ++i) input[i] *= kSizes[i / c.cols % kSizes.size()];
  return input;
}

// Weights are scaled so that products have a deviation of about 1.
void CheckLinear(Trial& trial, const LinearCase& c) {
  Random& random = trial.random();
  const bool gated = c.form.result == Result::kGated;
  const int rows = gated ? 2 * c.outputs : c.outputs;
  const FloatType input_type = c.form.norm ? FloatType::kF32 : trial.native();
  const FloatType weight_type = trial.backend().WeightType(c.stored);
  const FloatType output_type = c.form.fp32_output ? FloatType::kF32 : trial.native();

  Twin& input = trial.AddFloats("input", MakeInput(random, c), input_type);
  Twin& scale = trial.Add("norm", random.Bells(c.form.norm ? c.cols : 0, 0.3F, 1));
  Twin& weight = trial.AddFloats(
      "weight", random.Bells(rows * c.cols, 1 / std::sqrt(static_cast<float>(c.cols))),
      weight_type);
  Twin& bias = trial.Add("bias", random.Bells(c.form.bias ? rows : 0));
  Twin& output = c.form.result == Result::kAdd
                     ? trial.Add("output", random.Bells(c.tokens * c.outputs))
                     : trial.AddPoison("output", SizeOf(output_type) * c.tokens * c.outputs);
  const auto op = [&](Side side) {
    return LinearOp{.input = {input.On(side), input_type, c.tokens, c.cols},
                    .norm = {scale.On<float>(side), kEpsilon},
                    .weight = {weight.On(side), weight_type, rows, c.cols},
                    .bias = bias.On<float>(side),
                    .result = c.form.result,
                    .output = {output.On(side), output_type, c.tokens, c.outputs}};
  };
  trial.RunOnDevice(op(Side::kDevice));
  reference::Run(op(Side::kReference));

  // Rounded inputs give an error with a deviation of about 0.45 roundings, which a gate multiplies
  // by its other half. The output's own rounding may differ by one unit, which is two roundings.
  const float rounding = trial.rounding();
  ExpectClose(output, output_type, c.outputs,
              {.of_row = (gated ? 10.0F : 4.0F) * rounding,
               .of_element = (gated ? 6.0F : 3.0F) * rounding,
               .least_rms = 1});
}

}  // namespace

void AddLinearChecks(std::vector<KernelCheck>& checks) {
  const auto add = [&](const LinearCase& c) {
    const char* stored = c.stored == FloatType::kBF16  ? ""
                         : c.stored == FloatType::kF16 ? "_F16"
                                                       : "_F32";
    checks.push_back({fmt::format("Linear_{}_{}Tokens_{}x{}{}", c.form.name, c.tokens, c.outputs,
                                  c.cols, stored),
                      [c](Trial& trial) { CheckLinear(trial, c); }});
  };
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
      add({form, tokens, 53, 392, FloatType::kF16});
      add({form, tokens, 53, 392, FloatType::kF32});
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
}

}  // namespace sluice
