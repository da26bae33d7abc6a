// Experts by AVX-512's BF16 products, which round more than the table of checks lets a CPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "kernels/check/inputs.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference.h"

namespace sluice {
namespace {

constexpr int kHidden = 640;  // More than a strip.
constexpr int kInner = 256;

class Bf16Products : public testing::TestWithParam<WeightFormat> {
 protected:
  void SetUp() override {
    if (!IsAvailable(InstructionSet::kAvx512Bf16))
      GTEST_SKIP() << "this CPU does not have AVX-512's BF16 instructions";
  }
};

// Relative to the size of `exact`.
double RmsError(const std::vector<float>& exact, const std::vector<float>& ours) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    errors += std::pow(ours[i] - exact[i], 2);
    squares += std::pow(exact[i], 2);
  }
  return std::sqrt(errors / squares);
}

TEST_P(Bf16Products, RoundOnlyTheInputsOfBothProjections) {
  Random random(1);
  const auto backend = CreateCpuBackend(2, InstructionSet::kAvx512Bf16, InputPrecision::k16Bits);
  ExpertsOp op{.choice_stride = 1,
               .num_choices = 1,
               .num_experts = 1,
               .gate_up = ShapeOn(*backend, GetParam(), 2 * kInner, kHidden, random),
               .down = ShapeOn(*backend, GetParam(), kHidden, kInner, random)};
  const Buffer bytes = backend->Allocate(op.record_bytes());
  std::ranges::copy(MakeWeight(op.gate_up, random), bytes.get());
  std::ranges::copy(MakeWeight(op.down, random), bytes.get() + op.down_offset());
  const std::byte* record = bytes.get();
  op.records = &record;
  for (const int tokens : {16, 17, 18, 23, 75}) {
    const std::vector<ExpertChoice> choices(tokens, {.expert = 0, .weight = 1});
    std::vector<float> input = random.Bells(size_t{kHidden} * tokens);
    std::vector<float> exact(input.size());
    std::vector<float> ours(input.size());
    op.choices = choices.data();
    op.input = {input.data(), FloatType::kF32, tokens, kHidden};
    op.output = {ours.data(), FloatType::kF32, tokens, kHidden};
    backend->Run(op, backend->Allocate(backend->ScratchBytes(op)).get());
    // What is left is one rounding, of the down projection's input.
    RoundTo(FloatType::kBF16, input);
    op.output.data = exact.data();
    reference::Run(op);
    EXPECT_LT(RmsError(exact, ours), 0x1p-9) << tokens;
    EXPECT_GT(RmsError(exact, ours), 0x1p-11) << tokens;
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, Bf16Products,
                         testing::Values(WeightFormat::kBF16, WeightFormat::kFp8,
                                         WeightFormat::kFp8Block, WeightFormat::kNvfp4,
                                         WeightFormat::kMxfp4));

}  // namespace
}  // namespace sluice
