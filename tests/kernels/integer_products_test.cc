// What the table of checks cannot see of the rounding to 8 bits, as it allows a back end not to.
#include <gtest/gtest.h>

#include <cmath>

#include "kernels/check/inputs.h"
#include "kernels/cpu/cpu_backend.h"

namespace sluice {
namespace {

constexpr int kRows = 24;
constexpr int kCols = 512;
constexpr int kTokens = 40;

class IntegerProducts : public testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    if (!IsAvailable(GetParam())) GTEST_SKIP() << "this CPU does not have " << NameOf(GetParam());
  }

  // The first token's outputs, among so many.
  std::vector<float> Multiply(int tokens, bool int8_input) {
    const auto backend = CreateCpuBackend(1, GetParam());
    std::vector<float> output(static_cast<size_t>(tokens) * kRows);
    LinearOp op{.input = {input.data(), FloatType::kF32, tokens, kCols},
                .weight = shape.At(record.data()),
                .output = {output.data(), FloatType::kF32, tokens, kRows}};
    op.weight.int8_input = int8_input;
    backend->Run(op, backend->Allocate(backend->ScratchBytes(op)).get());
    output.resize(kRows);
    return output;
  }

  Random random{1};
  Weight shape{.format = WeightFormat::kQ4_K, .rows = kRows, .cols = kCols};
  std::vector<std::byte> record = MakeWeight(shape, random);
  std::vector<float> input = random.Bells(size_t{kTokens} * kCols);
};

float Distance(const std::vector<float>& a, const std::vector<float>& b) {
  float most = 0;
  for (size_t i = 0; i < a.size(); ++i) most = std::max(most, std::abs(a[i] - b[i]));
  return most;
}

TEST_P(IntegerProducts, RoundATokenAlikeWhoeverElseIsInTheStep) {
  const std::vector<float> alone = Multiply(1, true);
  EXPECT_GT(Distance(alone, Multiply(1, false)), 1e-3);
  for (const int tokens : {3, 9, kTokens}) EXPECT_LT(Distance(alone, Multiply(tokens, true)), 1e-5);
}

TEST_P(IntegerProducts, DoNotHideAnInputThatIsNotFinite) {
  for (const float bad : {NAN, INFINITY}) {
    input[77] = bad;
    for (const int tokens : {1, kTokens}) {
      for (const float value : Multiply(tokens, true)) EXPECT_FALSE(std::isfinite(value));
    }
  }
}

TEST_P(IntegerProducts, MakeZerosOfZeros) {
  std::fill_n(input.begin(), kCols, 0);
  for (const int tokens : {1, kTokens})
    EXPECT_EQ(Multiply(tokens, true), std::vector<float>(kRows));
}

INSTANTIATE_TEST_SUITE_P(Sets, IntegerProducts,
                         testing::Values(InstructionSet::kAvx2, InstructionSet::kAvx512));

}  // namespace
}  // namespace sluice
