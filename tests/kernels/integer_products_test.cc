// What the table of checks cannot see of the rounding to 8 or 16 bits, as it allows a back end not
// to.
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

  // The outputs of the first `kept` tokens, among so many.
  std::vector<float> Multiply(int tokens, bool int8_input,
                              InputPrecision precision = InputPrecision::kFp32) {
    const auto backend = CreateCpuBackend(1, GetParam(), precision);
    std::vector<float> output(static_cast<size_t>(tokens) * kRows);
    LinearOp op{.input = {input.data(), FloatType::kF32, tokens, shape.cols},
                .weight = shape.At(record.data()),
                .output = {output.data(), FloatType::kF32, tokens, kRows}};
    op.weight.int8_input = int8_input;
    backend->Run(op, backend->Allocate(backend->ScratchBytes(op)).get());
    output.resize(kept * kRows);
    return output;
  }

  size_t kept = 1;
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
    for (const float value : Multiply(1, false, InputPrecision::kInt16))
      EXPECT_FALSE(std::isfinite(value));
  }
}

TEST_P(IntegerProducts, MakeZerosOfZeros) {
  std::fill_n(input.begin(), kCols, 0);
  for (const int tokens : {1, kTokens})
    EXPECT_EQ(Multiply(tokens, true), std::vector<float>(kRows));
  EXPECT_EQ(Multiply(1, false, InputPrecision::kInt16), std::vector<float>(kRows));
}

TEST_P(IntegerProducts, LoseFarLessWith16BitsThanWithBf16) {
  using enum WeightFormat;
  std::vector<WeightFormat> formats = {kNvfp4, kMxfp4, kInt4};
  formats.insert(formats.end(), kGgufFormats.begin(), kGgufFormats.end());
  const auto backend = CreateCpuBackend(1);
  for (const WeightFormat format : formats) {
    shape =
        ShapeOn(*backend, format, kRows, InfoOf(format).col_multiple == 32 ? 352 : kCols, random);
    record = MakeWeight(shape, random);
    for (const int tokens : {1, 2}) {
      kept = tokens;
      input = random.Bells(size_t{kTokens} * kCols);
      // The largest bytes of both halves, whose sums must not overflow.
      std::fill_n(input.begin(), 32, -1.265F);
      input[0] = 1.27F;
      const std::vector<float> exact = Multiply(tokens, false);
      const float loss = Distance(exact, Multiply(tokens, false, InputPrecision::kInt16));
      RoundTo(FloatType::kBF16, input);
      EXPECT_LT(loss, Distance(exact, Multiply(tokens, false)) / 20) << LabelOf(format);
      EXPECT_GT(loss, 1e-5) << LabelOf(format);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Sets, IntegerProducts,
                         testing::Values(InstructionSet::kAvx2, InstructionSet::kAvx512));

}  // namespace
}  // namespace sluice
