// One traits struct for each type of float. Decode widens `count` numbers, or one vector if that
// is less, and leaves zeros in the other lanes.
#pragma once

#include "kernels/cpu/simd/vector.h"

namespace sluice::SLUICE_SIMD {

struct F32 {
  using Element = float;
  static Floats Decode(const Element* from, int count) { return Load(from, count); }
};

struct Bf16 {
  using Element = uint16_t;

  static Floats Decode(const Element* from, int count) {
    return reinterpret_cast<Floats>(ZeroExtend(Load<Halves>(from, count)) << 16);
  }

  // As FloatToBf16.
  static Halves Encode(Floats values) {
    const auto bits = reinterpret_cast<Words>(values);
    const Words rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return __builtin_convertvector((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC0 : rounded, Halves);
  }
};

struct F16 {
  using Element = uint16_t;

  static Floats Decode(const Element* from, int count) { return Widen(Load<Halves>(from, count)); }

  static Floats Widen(Halves halves) {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtph_ps(0xFFFF, reinterpret_cast<__m256i>(halves));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(reinterpret_cast<__m128i>(halves));
#else
    // As F16ToFloat.
    const Words bits = ZeroExtend(halves);
    const Words moved = (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13;
    return (bits & 0x7C00) == 0x7C00 ? reinterpret_cast<Floats>(moved | 0x7F800000)
                                     : reinterpret_cast<Floats>(moved) * 0x1p112F;
#endif
  }
};

// It is widened by way of FP16, whose subnormals cost nothing. Its NaN is read as 480.
struct E4M3 {
  using Element = uint8_t;

  static constexpr float kOverF16 = 256;

  // The FP16 numbers that are 1 / kOverF16 of these sign-extended bytes.
  template <class Vector>
  static Vector AsF16(Vector extended) {
    return extended << 7 & 0xBFFF;
  }

  static Floats Decode(const Element* from, int count) {
    return F16::Widen(AsF16(SignExtend(Load<Bytes>(from, count)))) * kOverF16;
  }

  // As FloatToE4M3.
  static Bytes Encode(Floats values) {
    const auto bits = reinterpret_cast<Words>(values);
    const Floats magnitude = Min(reinterpret_cast<Floats>(bits & 0x7FFFFFFF), Broadcast(448));
    const auto wide = reinterpret_cast<Words>(magnitude);
    const Words normal = ((wide + 0x7FFFF + (wide >> 20 & 1)) >> 20) - ((127 - 7) << 3);
    // The last bit of this sum is worth the smallest subnormal.
    const Words subnormal = reinterpret_cast<Words>(magnitude + 0x1p14F) & 0xF;
    const Words code = (magnitude < 0x1p-6F ? subnormal : normal) | (bits >> 24 & 0x80);
    return __builtin_convertvector((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7F : code, Bytes);
  }
};

template <class Format>
inline void DecodeRow(const typename Format::Element* from, int size, float* to) {
  ForEachVector(size,
                [&](int i, int count) { Store(to + i, Format::Decode(from + i, count), count); });
}

}  // namespace sluice::SLUICE_SIMD
