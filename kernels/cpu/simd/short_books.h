// Looks up a code book's entries with AVX-512's permutations of 16-bit lanes, for a whole block of
// 32 pieces at a time. A product is then 1.2 to 2.9 times as fast as with gathers.
#pragma once

#include "kernels/cpu/simd/quantised.h"

#ifdef __AVX512BW__
namespace sluice::SLUICE_SIMD {

// A type's book, with entries of 16 bits. One of eight columns has values of two bits, so its last
// four columns move into the upper halves of the nibbles of its first four.
template <class Weights>
class ShortBook {
  static constexpr FormatInfo kInfo = Weights::Info();
  static constexpr int kSignBits = kInfo.gguf.sign_bits;
  static constexpr int kFurther = (kInfo.high_bits - kSignBits) / kInfo.element_bits;
  static constexpr int kLaneBits = 5;
  using Shorts = HalvesPair;

 public:
  // Not at the program's start, when this instruction set may not be there.
  [[gnu::always_inline]] static const ShortBook* Get() {
    static const ShortBook book;
    return &book;
  }

  // The words of nibbles of a block's first 16 pieces, or of its `last` 16.
  [[gnu::always_inline]] Words Pieces(const uint8_t* elements, const uint8_t* high_bits,
                                      bool last) const {
    const Shorts fields = FieldsAt(high_bits);
    Shorts front;
    Shorts back;
    if constexpr (kInfo.element_bits == 1) {
      const auto bytes = Load<__m256i>(elements);
      const Shorts both =
          Entries<8 + kFurther>(0, Of(_mm512_maskz_cvtepu8_epi16(~0U, bytes)), fields, kSignBits);
      front = both & 0x3333;
      back = both >> 2 & 0x3333;
    } else {
      const auto pairs = Load<Shorts>(elements);
      front = Entries<8 + kFurther>(0, pairs, fields, kSignBits);
      back = Entries<8 + kFurther>(0, pairs >> 8, fields, kSignBits + kFurther);
    }
    front |= Pick(front_signs_, fields);
    back |= Pick(back_signs_, fields >> 4);
    if (kSignBits == 7) back ^= Pick(parities_, fields);
    const __m512i a = InUnpackingOrder(front);
    const __m512i b = InUnpackingOrder(back);
    return reinterpret_cast<Words>(last ? _mm512_unpackhi_epi16(a, b)
                                        : _mm512_unpacklo_epi16(a, b));
  }

 private:
  [[gnu::noinline]] ShortBook() {
    for (size_t i = 0; i < Weights::kBook.size(); ++i)
      entries_[i >> kLaneBits][i % 32] = Weights::kBook[i] | Weights::kBook[i] >> 16 << 2;
    for (int i = 0; i < 32; ++i) {
      const auto spread = [](int s) {
        return (s & 1) << 3 | (s & 2) << 6 | (s & 4) << 9 | (s & 8) << 12;
      };
      front_signs_[i] = spread(i);
      back_signs_[i] = kSignBits == 8 ? spread(i) : spread(i & 7) | __builtin_parity(i & 7) << 15;
      parities_[i] = __builtin_parity(i & 15) << 15;
    }
  }

  [[gnu::always_inline]] static Shorts Of(__m512i bits) { return reinterpret_cast<Shorts>(bits); }
  [[gnu::always_inline]] static __m512i Bits(Shorts x) { return reinterpret_cast<__m512i>(x); }
  [[gnu::always_inline]] static Shorts Pick(Shorts table, Shorts indices) {
    return Of(_mm512_permutexvar_epi16(Bits(indices), Bits(table)));
  }
  [[gnu::always_inline]] static __mmask32 HasBit(Shorts x, int bit) {
    return _mm512_test_epi16_mask(Bits(x), _mm512_set1_epi16(static_cast<int16_t>(1 << bit)));
  }
  [[gnu::always_inline]] static __m512i InUnpackingOrder(Shorts x) {
    return _mm512_maskz_permutexvar_epi64(0xFF, __m512i{0, 4, 1, 5, 2, 6, 3, 7}, Bits(x));
  }

  // A lane has its piece's field, and above it some bits of the next.
  [[gnu::always_inline]] static Shorts FieldsAt(const uint8_t* high_bits) {
    constexpr Shorts kNumbers = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                                 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
    constexpr uint16_t kBits = kInfo.high_bits;
    const Shorts starts = kNumbers / 8 * kBits / 2;  // Of the 16 bytes that hold eight fields.
    const Shorts bits = kNumbers * kBits - starts * 16;
    const Shorts windows = Pick(Load<Shorts>(high_bits), starts + kNumbers % 8);
    return Of(_mm512_shuffle_epi8(Bits(windows), Bits(bits / 8 * 0x101 + 0x100))) >> bits % 8;
  }

  // Among the entries from vector `first` on, by so many bits of the index: the eight of `low`, and
  // then those of `fields` from bit `further`.
  template <int kBits>
  [[gnu::always_inline]] Shorts Entries(int first, Shorts low, Shorts fields, int further) const {
    constexpr int kTop = kBits - 1;
    const __mmask32 is_upper = kTop < 8 ? HasBit(low, kTop) : HasBit(fields, further + kTop - 8);
    if constexpr (kTop == kLaneBits) {
      return Of(_mm512_mask_permutexvar_epi16(Bits(Pick(entries_[first], low)), is_upper, Bits(low),
                                              Bits(entries_[first + 1])));
    } else {
      const Shorts lower = Entries<kTop>(first, low, fields, further);
      const Shorts upper = Entries<kTop>(first + (1 << (kTop - kLaneBits)), low, fields, further);
      return Of(_mm512_mask_blend_epi16(is_upper, Bits(lower), Bits(upper)));
    }
  }

  Shorts entries_[8 << kFurther];  // NOLINT(modernize-avoid-c-arrays): std::array's code is shared.
  // By the five lowest bits of a field, or the five after its first four. A sign is a nibble's top.
  Shorts front_signs_;
  Shorts back_signs_;
  Shorts parities_;
};

}  // namespace sluice::SLUICE_SIMD
#endif
