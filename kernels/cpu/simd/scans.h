// Passes over a row of scores, and over plain memory.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/vector.h"
#include "kernels/cpu/simd_kernels.h"

namespace sluice::SLUICE_SIMD {

inline float FiniteMax(const float* values, int size) {
  Floats largest = Broadcast(values[0]);
  Words suspects{};  // x * 0 has no bit but the sign, unless x is infinite or NaN.
  ForEachVector(size, [&](int i, int count) {
    const Floats some = Load(values + i, count);
    suspects |= reinterpret_cast<Words>(some * 0.0F);
    largest = Max(largest, LaneIndices() < count ? some : largest);
  });
  return LaneBits(suspects << 1 != 0) != 0 ? __builtin_nanf("") : Largest(largest);
}

inline int FindAtLeast(const float* values, int begin, int size, float floor) {
  for (int i = begin; i < size; i += kLanes) {
    const unsigned found = LaneBits(Load(values + i, size - i) >= floor);
    if (found != 0) return std::min(size, i + __builtin_ctz(found));
  }
  return size;
}

inline double TotalWeight(const Distribution& distribution) {
  constexpr int kRun = 64 * kLanes;  // FP32 sums stay short, so that small weights are not lost.
  const auto [scores, size, best, inverse_temperature, floor] = distribution;
  double total = 0;
  for (int begin = 0; begin < size; begin += kRun) {
    Floats sum{};
    for (int i = begin; i < std::min(size, begin + kRun); i += kLanes) {
      const Floats some = Load(scores + i, size - i);
      const Ints kept = (some >= floor) & (LaneIndices() < size - i);
      if (LaneBits(kept) != 0) sum += kept ? Exp((some - best) * inverse_temperature) : Floats{};
    }
    total += Sum(sum);
  }
  return total;
}

// As the noise is below -log(bits / 2^32), a token can reach the bar only if its bits are below
// 2^32 * exp(log-weight - bar). That rules out all but a few dozen without a logarithm.
inline int FindContender(const Distribution& distribution, const SampleRow& row, int begin,
                         float bar) {
  constexpr float kMargin = 1.001F;  // For rounding.
  constexpr int kRun = 64;           // The compiler vectorises the hash over a loop this long.
  const auto [scores, size, best, inverse_temperature, floor] = distribution;
  std::array<Ints, kRun / kLanes> bits;  // The upper 31, which convert as signed numbers.
  for (int run = FindAtLeast(scores, begin, size, floor); run < size;
       run = FindAtLeast(scores, run + kRun, size, floor)) {
    auto* words = reinterpret_cast<int32_t*>(bits.data());
    for (int i = 0; i < kRun; ++i) {
      words[i] = static_cast<int32_t>(NoiseBits(row.seed, row.position, run + i) >> 1);
    }
    for (int i = run; i < std::min(size, run + kRun); i += kLanes) {
      const Floats some = Load(scores + i, size - i);
      const Floats limit = Exp((some - best) * inverse_temperature - bar) * (0x1p31F * kMargin);
      const Floats drawn = __builtin_convertvector(bits[(i - run) / kLanes], Floats);
      const unsigned found = LaneBits((some >= floor) & (drawn <= limit));
      if (found != 0) return std::min(size, i + __builtin_ctz(found));
    }
  }
  return size;
}

inline float ReadMemory(const std::byte* data, size_t bytes, int streams, bool prefetch) {
  const size_t length = bytes / streams;
  std::array<Words, kCacheLine / sizeof(Words)> seen{};
  for (size_t offset = 0; offset < length; offset += kCacheLine) {
    for (const std::byte* line = data + offset; line < data + bytes; line += length) {
      if (prefetch) Prefetch(line, 2048);
      for (size_t i = 0; i < seen.size(); ++i) seen[i] |= Load<Words>(line + i * sizeof(Words));
    }
  }
  float sum = 0;
  for (const Words words : seen) sum += Sum(reinterpret_cast<Floats>(words));
  return sum;
}

}  // namespace sluice::SLUICE_SIMD
