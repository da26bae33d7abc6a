#include "kernels/floats.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <vector>

namespace sluice {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Each positive finite number survives a round trip, and what lies between it and the next goes to
// the nearer, or from the very middle to the even one.
void ExpectRoundsToNearestEven(float (*widen)(uint16_t), uint16_t (*narrow)(float),
                               uint16_t largest) {
  for (uint16_t bits = 0; bits < largest; ++bits) {
    const float low = widen(bits);
    const float middle = low + (widen(bits + 1) - low) / 2;
    ASSERT_EQ(narrow(low), bits);
    ASSERT_EQ(narrow(-low), bits | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(narrow(middle), bits + bits % 2);
    ASSERT_EQ(narrow(std::nextafter(middle, kInfinity)), bits + 1);
  }
}

TEST(Floats, F16HasTheValuesOfIeee754) {
  for (int bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = bits >> 10;
    const int fraction = bits & 0x3FF;
    const double value =
        exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    ASSERT_EQ(F16ToFloat(bits), value);
    ASSERT_EQ(F16ToFloat(bits | 0x8000), -value);
  }
}

TEST(Floats, F16RoundsToNearestEven) { ExpectRoundsToNearestEven(F16ToFloat, FloatToF16, 0x7BFF); }

TEST(Floats, Bf16RoundsToNearestEven) {
  ExpectRoundsToNearestEven(Bf16ToFloat, FloatToBf16, 0x7F7F);
}

TEST(Floats, WhatIsTooLargeBecomesInfinite) {
  EXPECT_EQ(F16ToFloat(FloatToF16(65519)), 65504);
  EXPECT_EQ(F16ToFloat(FloatToF16(65520)), kInfinity);
  EXPECT_EQ(F16ToFloat(FloatToF16(-kInfinity)), -kInfinity);
  EXPECT_EQ(Bf16ToFloat(FloatToBf16(std::numeric_limits<float>::max())), kInfinity);
}

TEST(Floats, NanStaysNan) {
  for (const uint32_t bits : {0x7F800001U, 0x7FC00000U, 0xFFFFFFFFU}) {
    EXPECT_TRUE(std::isnan(F16ToFloat(FloatToF16(std::bit_cast<float>(bits)))));
    EXPECT_TRUE(std::isnan(Bf16ToFloat(FloatToBf16(std::bit_cast<float>(bits)))));
  }
}

TEST(Floats, LongArraysConvertThroughEveryType) {
  std::vector<float> values(2500);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251) / 4 - 30;
  std::vector<uint16_t> f16(values.size());
  std::vector<uint16_t> bf16(values.size());
  std::vector<float> back(values.size());
  ConvertFloats(f16.data(), FloatType::kF16, values.data(), FloatType::kF32, values.size());
  ConvertFloats(bf16.data(), FloatType::kBF16, f16.data(), FloatType::kF16, values.size());
  ConvertFloats(back.data(), FloatType::kF32, bf16.data(), FloatType::kBF16, values.size());
  EXPECT_EQ(back, values);
}

}  // namespace
}  // namespace sluice
