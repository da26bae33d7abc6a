// What the table of checks cannot see of the rounding to 8 or 16 bits, as it allows a back end not
// to.
#include <gtest/gtest.h>

#include <algorithm>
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
    for (const float value : Multiply(1, false, InputPrecision::k16Bits))
      EXPECT_FALSE(std::isfinite(value));
  }
}

TEST_P(IntegerProducts, MakeZerosOfZeros) {
  std::fill_n(input.begin(), kCols, 0);
  for (const int tokens : {1, kTokens})
    EXPECT_EQ(Multiply(tokens, true), std::vector<float>(kRows));
  EXPECT_EQ(Multiply(1, false, InputPrecision::k16Bits), std::vector<float>(kRows));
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
      const float loss = Distance(exact, Multiply(tokens, false, InputPrecision::k16Bits));
      RoundTo(FloatType::kBF16, input);
      EXPECT_LT(loss, Distance(exact, Multiply(tokens, false)) / 20) << LabelOf(format);
      EXPECT_GT(loss, 1e-5) << LabelOf(format);
    }
  }
}

// In the larger step, one expert has too many tokens for 16 bits, and the others have few.
TEST_P(IntegerProducts, LoseLessWith16BitsThanWithBf16InExperts) {
  constexpr int kExperts = 6;
  constexpr int kHidden = 256;
  ExpertsOp op{.choice_stride = 2,
               .num_choices = 2,
               .num_experts = kExperts,
               .gate_up = {.format = WeightFormat::kQ4_K, .rows = 2 * kHidden, .cols = kCols},
               .down = {.format = WeightFormat::kQ6_K, .rows = kCols, .cols = kHidden}};
  const auto host = CreateCpuBackend(1);
  const Buffer bytes = host->Allocate(kExperts * op.record_bytes());
  std::vector<const std::byte*> records;
  for (int expert = 0; expert < kExperts; ++expert) {
    std::byte* at = bytes.get() + expert * op.record_bytes();
    std::ranges::copy(MakeWeight(op.gate_up, random), at);
    std::ranges::copy(MakeWeight(op.down, random), at + op.down_offset());
    records.push_back(at);
  }
  op.records = records.data();
  for (const int tokens : {1, 2, 9}) {
    std::vector<ExpertChoice> choices;
    for (int token = 0; token < tokens; ++token) {
      choices.push_back({.expert = 0, .weight = 0.25F});
      choices.push_back({.expert = 1 + token % (kExperts - 1), .weight = 0.75F});
    }
    op.choices = choices.data();
    const auto run = [&](InputPrecision precision) {
      const auto backend = CreateCpuBackend(2, GetParam(), precision);
      std::vector<float> output(static_cast<size_t>(tokens) * kCols);
      op.input = {input.data(), FloatType::kF32, tokens, kCols};
      op.output = {output.data(), FloatType::kF32, tokens, kCols};
      backend->Run(op, backend->Allocate(backend->ScratchBytes(op)).get());
      return output;
    };
    input = random.Bells(size_t{kTokens} * kCols);
    const std::vector<float> exact = run(InputPrecision::kFp32);
    const float loss = Distance(exact, run(InputPrecision::k16Bits));
    RoundTo(FloatType::kBF16, input);
    EXPECT_LT(loss, Distance(exact, run(InputPrecision::kFp32)) / 10) << tokens;
    if (tokens == 1) {
      EXPECT_GT(loss, 0);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Sets, IntegerProducts,
                         testing::Values(InstructionSet::kAvx2, InstructionSet::kAvx512));

}  // namespace
}  // namespace sluice
