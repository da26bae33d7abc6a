// A vector of floats as wide as the instruction set of this compilation allows.
//
// The linker keeps one copy of an inline function, and if that were the AVX-512 one, other machines
// would crash. So all of this folder is in a namespace named after the set, and whatever it calls
// from outside must be inlined. A test reads the object files to hold that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <type_traits>
#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#endif

// For a lambda, where the standard spelling would apply to its type.
#define SLUICE_INLINE __attribute__((always_inline))

namespace sluice::SLUICE_SIMD {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
constexpr int kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
constexpr int kRegisters = 16;
#else
constexpr int kLanes = 4;
constexpr int kRegisters = 16;
#endif

constexpr int kCacheLine = 64;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Floats [[gnu::vector_size(kLanes * 4)]] = float;
using Ints [[gnu::vector_size(kLanes * 4)]] = int32_t;  // Comparisons give 0 or -1 in each lane.
using Words [[gnu::vector_size(kLanes * 4)]] = uint32_t;
using Halves [[gnu::vector_size(kLanes * 2)]] = uint16_t;
using HalvesPair [[gnu::vector_size(kLanes * 4)]] = uint16_t;
using Bytes [[gnu::vector_size(kLanes)]] = int8_t;
using Quad [[gnu::vector_size(16)]] = float;

inline Ints LaneIndices() {
  Ints indices{};
  for (int lane = 0; lane < kLanes; ++lane) indices[lane] = lane;
  return indices;
}

// Reads `count` elements, or a whole vector if that is less, at any alignment. Other lanes are
// zero.
template <class Vector = Floats, class Element>
inline Vector Load(const Element* from, int count = sizeof(Vector) / sizeof(Element)) {
  if (count * sizeof(Element) >= sizeof(Vector)) [[likely]] {
    Vector whole;
    std::memcpy(&whole, from, sizeof(whole));
    return whole;
  }
  if constexpr (std::is_same_v<Vector, Floats>) {
#if defined(__AVX512F__)
    return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#elif defined(__AVX2__)
    return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(LaneIndices() < count));
#endif
  } else if constexpr (std::is_same_v<Vector, Words> && sizeof(Element) == sizeof(float)) {
    return reinterpret_cast<Words>(Load(reinterpret_cast<const float*>(from), count));
  }
  Vector part{};
  std::memcpy(&part, from, count * sizeof(Element));
  return part;
}

// Writes `count` elements, or the whole vector if that is less.
template <class Vector, class Element>
inline void Store(Element* to, Vector vector, int count = sizeof(Vector) / sizeof(Element)) {
  if (count * sizeof(Element) >= sizeof(Vector)) [[likely]] {
    std::memcpy(to, &vector, sizeof(vector));
    return;
  }
  if constexpr (std::is_same_v<Vector, Floats>) {
#if defined(__AVX512F__)
    return _mm512_mask_storeu_ps(to, (1U << count) - 1, vector);
#elif defined(__AVX2__)
    return _mm256_maskstore_ps(to, reinterpret_cast<__m256i>(LaneIndices() < count), vector);
#endif
  }
  const Vector part = vector;  // A copy, so that `vector` can stay in a register.
  std::memcpy(to, &part, count * sizeof(Element));
}

// Calls body(offset, count) for each vector of `size` elements. Only the last may be partial.
template <class Body>
[[gnu::always_inline]] inline void ForEachVector(int size, const Body& body) {
  int offset = 0;
  for (; offset + kLanes <= size; offset += kLanes) body(offset, kLanes);
  if (offset < size) body(offset, size - offset);
}

// Calls body(std::integral_constant<int, count>), for a count from 1 to kMax.
template <int kMax, class Body>
inline void WithConstant(int count, const Body& body) {
  if constexpr (kMax > 1) {
    if (count < kMax) return WithConstant<kMax - 1>(count, body);
  }
  body(std::integral_constant<int, kMax>{});
}

inline Floats Broadcast(float value) { return value - Floats{}; }
inline Floats Max(Floats a, Floats b) { return a > b ? a : b; }
inline Floats Min(Floats a, Floats b) { return a < b ? a : b; }

// a * b + c
inline Floats MultiplyAdd(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

// One bit for each lane in which a comparison held.
inline unsigned LaneBits(Ints comparison) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(reinterpret_cast<__m512i>(comparison));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(reinterpret_cast<__m256>(comparison));
#elif defined(__SSE2__)
  return _mm_movemask_ps(reinterpret_cast<__m128>(comparison));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= comparison[lane] & (1U << lane);
  return bits;
#endif
}

inline Words ZeroExtend(Halves halves) {
#if defined(__AVX512F__)
  return reinterpret_cast<Words>(
      _mm512_maskz_cvtepu16_epi32(0xFFFF, reinterpret_cast<__m256i>(halves)));
#elif defined(__AVX2__)
  return reinterpret_cast<Words>(_mm256_cvtepu16_epi32(reinterpret_cast<__m128i>(halves)));
#else
  return __builtin_convertvector(halves, Words);
#endif
}

inline Halves SignExtend(Bytes bytes) {
#if defined(__AVX512F__)
  return reinterpret_cast<Halves>(_mm256_cvtepi8_epi16(reinterpret_cast<__m128i>(bytes)));
#elif defined(__AVX2__)
  return reinterpret_cast<Halves>(
      _mm_cvtepi8_epi16(_mm_cvtsi64_si128(reinterpret_cast<int64_t>(bytes))));
#else
  return __builtin_convertvector(bytes, Halves);
#endif
}

// Reads kLanes signed bytes.
inline Ints WidenBytes(const uint8_t* from) {
#if defined(__AVX512F__)
  return reinterpret_cast<Ints>(
      _mm512_maskz_cvtepi8_epi32(0xFFFF, reinterpret_cast<__m128i>(Load<Bytes>(from))));
#elif defined(__AVX2__)
  return reinterpret_cast<Ints>(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
#else
  return __builtin_convertvector(Load<Bytes>(from), Ints);
#endif
}

// Lane i gets vector[indices[i]].
template <class Vector>
[[gnu::always_inline]] inline Vector Permute(Vector vector, Ints indices) {
#if defined(__AVX512F__)
  return reinterpret_cast<Vector>(_mm512_maskz_permutexvar_ps(
      0xFFFF, reinterpret_cast<__m512i>(indices), reinterpret_cast<__m512>(vector)));
#elif defined(__AVX2__)
  return reinterpret_cast<Vector>(_mm256_permutevar8x32_ps(reinterpret_cast<__m256>(vector),
                                                           reinterpret_cast<__m256i>(indices)));
#else
  return Vector{vector[indices[0]], vector[indices[1]], vector[indices[2]], vector[indices[3]]};
#endif
}

// The even lanes of both, in order, or the odd ones.
template <int kOdd, class Vector>
[[gnu::always_inline]] inline Vector EveryOtherLane(Vector a, Vector b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) SLUICE_INLINE {
    return __builtin_shufflevector(a, b, (2 * kLane + kOdd)...);
  }(std::make_integer_sequence<int, kLanes>());
}

// Reads 2 * kLanes bytes.
inline HalvesPair SignExtendTwoVectors(const uint8_t* from) {
  using BytesPair [[gnu::vector_size(kLanes * 2)]] = int8_t;
  const auto bytes = Load<BytesPair>(from);
#if defined(__AVX512F__)
  return reinterpret_cast<HalvesPair>(_mm512_cvtepi8_epi16(reinterpret_cast<__m256i>(bytes)));
#elif defined(__AVX2__)
  return reinterpret_cast<HalvesPair>(_mm256_cvtepi8_epi16(reinterpret_cast<__m128i>(bytes)));
#else
  return __builtin_convertvector(bytes, HalvesPair);
#endif
}

inline Halves HalfOf(HalvesPair pair, int half) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // GCC would choose a permutation, which takes AMD's cores twice as long.
  const auto both = reinterpret_cast<__m256i>(pair);
  if (half == 1) return reinterpret_cast<Halves>(_mm256_extracti128_si256(both, 1));
#endif
  return Load<Halves>(reinterpret_cast<const char*>(&pair) + half * sizeof(Halves));
}

// Adds the lanes that are equal modulo four.
inline Quad FoldToQuad(Floats vector) {
#if defined(__AVX512F__)
  const auto half = __builtin_shufflevector(vector, vector, 0, 1, 2, 3, 4, 5, 6, 7) +
                    __builtin_shufflevector(vector, vector, 8, 9, 10, 11, 12, 13, 14, 15);
  return __builtin_shufflevector(half, half, 0, 1, 2, 3) +
         __builtin_shufflevector(half, half, 4, 5, 6, 7);
#elif defined(__AVX2__)
  return __builtin_shufflevector(vector, vector, 0, 1, 2, 3) +
         __builtin_shufflevector(vector, vector, 4, 5, 6, 7);
#else
  return vector;
#endif
}

inline float Sum(Floats vector) {
  const Quad quad = FoldToQuad(vector);
  return (quad[0] + quad[2]) + (quad[1] + quad[3]);
}

inline float Largest(Floats vector) {
  float largest = vector[0];
  for (int lane = 1; lane < kLanes; ++lane)
    largest = vector[lane] > largest ? vector[lane] : largest;
  return largest;
}

inline void Transpose(Quad& a, Quad& b, Quad& c, Quad& d) {
  const Quad ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
  const Quad ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const Quad cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
  const Quad cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  a = __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5);
  b = __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7);
  c = __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5);
  d = __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7);
}

// e^x within 3e-7 of its value. It saturates above e^88 and keeps a NaN. Below e^-64 it gives 0, so
// that no product with it is subnormal, which would be a hundred times slower.
inline Floats Exp(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves an integer in the low bits.
  const Floats clamped = Min(Broadcast(88), Max(Broadcast(-64), x));
  const Floats rounded = MultiplyAdd(clamped, Broadcast(0x1.715476p0F), Broadcast(kRounder));
  const Floats exponent = rounded - kRounder;
  // clamped - exponent * ln 2, with ln 2 in two parts.
  Floats rest = MultiplyAdd(exponent, Broadcast(-0x1.62e4p-1F), clamped);
  rest = MultiplyAdd(exponent, Broadcast(-0x1.7f7d1cp-20F), rest);
  Floats series = Broadcast(1.0F / 720);
  for (const float coefficient : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = MultiplyAdd(series, rest, Broadcast(coefficient));
  }
  const auto power = reinterpret_cast<Floats>((reinterpret_cast<Words>(rounded) + 127) << 23);
  return x < -64 ? Floats{} : series * power;
}

inline Floats Sigmoid(Floats x) { return 1 / (1 + Exp(-x)); }
inline Floats Silu(Floats x) { return x / (1 + Exp(-x)); }

// Asks for the line `offset` bytes from `base`, which need not be mapped. GCC deletes calls
// of a function that only prefetches, unless it is inlined first.
[[gnu::always_inline]] inline void Prefetch(const void* base, size_t offset) {
  __builtin_prefetch(static_cast<const char*>(base) + offset, 0, 2);
}

}  // namespace sluice::SLUICE_SIMD
