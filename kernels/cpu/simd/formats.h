// One traits struct for each format of weights. Decode widens `count` numbers, or one vector if
// that is less, and leaves zeros in the other lanes.
#pragma once

#include "kernels/cpu/simd/vector.h"
#include "kernels/tensor.h"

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

  static Floats Decode(const Element* from, int count) {
    const auto halves = Load<Halves>(from, count);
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

// Calls `body` with the traits of `type`.
template <class Body>
inline void WithFormat(FloatType type, const Body& body) {
  switch (type) {
    case FloatType::kF32:
      return body(F32{});
    case FloatType::kF16:
      return body(F16{});
    case FloatType::kBF16:
      return body(Bf16{});
  }
}

template <class Format>
inline void DecodeRow(const typename Format::Element* from, int size, float* to) {
  ForEachVector(size,
                [&](int i, int count) { Store(to + i, Format::Decode(from + i, count), count); });
}

}  // namespace sluice::SLUICE_SIMD
