// Views of a row as small integers. As in FP4, a group is a vector of pieces: lane i has columns
// 8 * i to 8 * i + 7, as the bytes of two words, and no weight leaves its lane.
//
//   weight = (byte - zero) * Scales(...) + Mins(...)
//
// A row is read in steps of kStepCols. Its accessors take a step's first column and a group's
// offset in it, so that in an unrolled loop the groups share the work on their block.
#pragma once

#include <algorithm>

#include "kernels/cpu/simd/quantised.h"
#include "kernels/cpu/simd/short_books.h"

namespace sluice::SLUICE_SIMD {

// A piece's even columns and its odd ones, or if they are `in_halves`, its first four and its last.
struct Codes {
  Words first;
  Words second;
};

struct CodeTraits {
  int zero = 0;          // 128 if the bytes may be any.
  int most = 0;          // The largest byte.
  int sub_cols = 32;     // So many share a scale, as far as whole runs of 16 go.
  bool has_min = false;  // Then `zero` is 0.
  bool in_halves = false;
};

inline Words LaneNumbers() { return reinterpret_cast<Words>(LaneIndices()); }

#ifdef __AVX2__
// The 16 bytes at `from`, in each 128 bits.
[[gnu::always_inline]] inline Words RepeatSixteen(const void* from) {
  const __m128i bytes = _mm_loadu_si128(static_cast<const __m128i*>(from));
#ifdef __AVX512F__
  return reinterpret_cast<Words>(_mm512_maskz_broadcast_i32x4(0xFFFF, bytes));
#else
  return reinterpret_cast<Words>(_mm256_broadcastsi128_si256(bytes));
#endif
}

[[gnu::always_inline]] inline Words ShuffleBytes(Words table, Words indices) {
#ifdef __AVX512F__
  return reinterpret_cast<Words>(
      _mm512_shuffle_epi8(reinterpret_cast<__m512i>(table), reinterpret_cast<__m512i>(indices)));
#else
  return reinterpret_cast<Words>(
      _mm256_shuffle_epi8(reinterpret_cast<__m256i>(table), reinterpret_cast<__m256i>(indices)));
#endif
}
#endif

// Each byte's entry in a table of 16.
[[gnu::always_inline]] inline Words LookUpBytes(const uint8_t* table, Words indices) {
#ifdef __AVX2__
  return ShuffleBytes(RepeatSixteen(table), indices);
#else
  Words entries{};
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int bit = 0; bit < 32; bit += 8)
      entries[lane] |= uint32_t{table[indices[lane] >> bit & 15]} << bit;
  }
  return entries;
#endif
}

[[gnu::always_inline]] inline Words LookUpWords(const uint32_t* table, Words indices) {
  Words entries{};  // AVX2's gather is no faster on most cores.
  for (int lane = 0; lane < kLanes; ++lane) entries[lane] = table[indices[lane]];
  return entries;
}

// A vector of consecutive fields of up to 10 bits. `first` is a multiple of kLanes.
template <int kBits>
[[gnu::always_inline]] inline Words LoadFields(const uint8_t* fields, size_t first) {
#ifdef __AVX2__
  const uint8_t* start = fields + first / 8 * kBits;
  Words bytes = RepeatSixteen(start);
  Words bits = LaneNumbers() * kBits;
  if constexpr (kLanes * kBits > 128) {
    bytes = LaneIndices() < 8 ? bytes : RepeatSixteen(start + kBits);
    bits = LaneNumbers() % 8 * kBits;
  }
  if constexpr (kBits == 8) return ShuffleBytes(bytes, bits / 8 | 0x80808000);
  return ShuffleBytes(bytes, bits / 8 * 0x101 + 0x100) >> bits % 8 & ((1 << kBits) - 1);
#else
  Words words{};
  for (int lane = 0; lane < kLanes; ++lane) {
    const size_t bit = (first + lane) * kBits;
    words[lane] = (fields[bit / 8] | fields[bit / 8 + 1] << 8) >> bit % 8;
  }
  return words & ((1 << kBits) - 1);
#endif
}

// Of a plane of kBits for a column: each piece's bits, at the bottom of its nibbles.
template <int kBits>
[[gnu::always_inline]] inline Words LoadPieces(const uint8_t* plane) {
  if constexpr (kBits == 4) return Load<Words>(plane);
  constexpr int kInWord = 4 / kBits;
  Words words;
#ifdef __AVX2__
  if constexpr (kLanes * kBits <= 16) {
    words = ShuffleBytes(RepeatSixteen(plane), LaneNumbers() / kInWord * 0x04040404 + 0x03020100);
  } else
#endif
  {
    words = Permute(Load<Words>(plane), LaneIndices() / kInWord);
  }
  return words >> LaneNumbers() % kInWord * kBits;
}

[[gnu::always_inline]] inline Codes SplitNibbles(Words nibbles, int bits = 4) {
  const uint32_t mask = 0x01010101U * ((1 << bits) - 1);
  return {nibbles & mask, nibbles >> 4 & mask};
}

[[gnu::always_inline]] inline Floats ToFloats(Words words) {
  return __builtin_convertvector(reinterpret_cast<Ints>(words), Floats);
}

// Values as the unsigned bytes that are `zero` more.
struct ByteTable {
  constexpr explicit ByteTable(const CodeValues& values) {
    const int least = std::ranges::min(values) + 0;
    zero = least < -64 ? 128 : -least;
    most = std::ranges::max(values) + zero;
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(values[i] + zero);
  }

  [[gnu::always_inline]] Codes LookUp(Words nibbles) const {
    const Codes indices = SplitNibbles(nibbles);
    return {LookUpBytes(bytes.data(), indices.first), LookUpBytes(bytes.data(), indices.second)};
  }

  std::array<uint8_t, 16> bytes{};
  int zero = 0;
  int most = 0;
};

template <class Weights>
inline constexpr ByteTable kTableOf(Weights::kValues);

template <class Weights>
constexpr CodeTraits GgufTraits() {
  constexpr FormatInfo kInfo = Weights::Info();
  CodeTraits traits{.zero = kInfo.gguf.zero,
                    .most = (1 << (kInfo.element_bits + kInfo.high_bits / 8)) - 1,
                    .sub_cols = kInfo.gguf.sub_cols,
                    .has_min = kInfo.gguf.has_min,
                    .in_halves = kInfo.element_bits == 8};
  if (kInfo.element_bits == 8) traits.zero = 128;
  if constexpr (HasValues<Weights>) {
    traits.zero = kTableOf<Weights>.zero;
    traits.most = kTableOf<Weights>.most;
  }
  return traits;
}

// The layouts of kernels/formats/gguf/layout.h.
template <class Weights>
class CodeRow {
  static constexpr FormatInfo kInfo = Weights::Info();
  static constexpr GgufInfo kGguf = kInfo.gguf;

 public:
  static constexpr CodeTraits kTraits = GgufTraits<Weights>();
  static constexpr int kStepCols = std::max(kInfo.block_cols, kGroupCols);

  CodeRow() = default;
  CodeRow(const Record& record, size_t row)
      : elements_(record.elements + row * (record.cols / 8 * kInfo.element_bits)),
        high_bits_(record.high_bits + row * (record.cols / 8 * kInfo.high_bits / 8)),
        scales_(record.block_scales + row * record.blocks_per_row * kInfo.block_scale_bytes) {
#ifdef __AVX512BW__
    if constexpr (HasBook<Weights>) book_ = ShortBook<Weights>::Get();
#endif
  }

  [[gnu::always_inline]] void PrefetchAfter(size_t step) const {
    for (int i = 0; i < kStepCols * kInfo.element_bits / 8; i += kCacheLine)
      Prefetch(elements_ + step / 8 * kInfo.element_bits, kLeadBytes + i);
    if (kInfo.high_bits > 0) Prefetch(high_bits_ + step / 64 * kInfo.high_bits, kLeadBytes / 2);
    Prefetch(BlockAt(step), kLeadBytes / 4);
  }

  [[gnu::always_inline]] Codes Unpack(size_t step, int offset) const {
    const size_t col = step + offset;
    const uint8_t* elements = elements_ + col / 8 * kInfo.element_bits;
    if constexpr (HasBook<Weights>) {
      return kTableOf<Weights>.LookUp(LookUpPieces(step, offset));
    } else if constexpr (HasValues<Weights>) {
      return kTableOf<Weights>.LookUp(Load<Words>(elements));
    } else if constexpr (kInfo.element_bits == 8) {
      const auto a = Load<Words>(elements);
      const auto b = Load<Words>(elements + sizeof(Words));
      return {EveryOtherLane<0>(a, b) ^ 0x80808080, EveryOtherLane<1>(a, b) ^ 0x80808080};
    } else {
      constexpr int kLow = kInfo.element_bits;
      constexpr int kHigh = kInfo.high_bits / 8;
      Codes codes = SplitNibbles(LoadPieces<kLow>(elements), kLow);
      if constexpr (kHigh > 0) {
        constexpr uint32_t kMask = 0x01010101U * ((1 << kHigh) - 1) << kLow;
        const Words high = LoadPieces<kHigh>(high_bits_ + col / 8 * kHigh);
        codes.first |= high << kLow & kMask;
        codes.second |= high >> (4 - kLow) & kMask;
      }
      return codes;
    }
  }

  [[gnu::always_inline]] Floats Scales(size_t step, int offset, int lanes) const {
    return Factors<0>(step, offset, lanes);
  }
  [[gnu::always_inline]] Floats Mins(size_t step, int offset, int lanes) const {
    const Floats mins = Factors<1>(step, offset, lanes);
    return kGguf.scale_bits > 0 ? -mins : mins;
  }

 private:
  static constexpr int kHalves = kGguf.has_min ? 2 : 1;

  const uint8_t* BlockAt(size_t col) const {
    return scales_ + col / kInfo.block_cols * kInfo.block_scale_bytes;
  }

  template <int kHalf>
  [[gnu::always_inline]] Floats Factors(size_t step, int offset, int lanes) const {
    const Floats halves = F16::Widen(Load<Halves>(BlockAt(step)));
    if constexpr (kGguf.scale_bits == 0) {
      const Floats factors = Permute(halves, LaneIndices() / 4 * kHalves + kHalf);
      return lanes == kLanes ? factors : (LaneIndices() < lanes ? factors : Floats{});
    } else {
      const int run = (kHalf * kInfo.block_cols + offset) / kGguf.sub_cols;
      Floats fields = ToFloats(
          LoadFields<kGguf.scale_bits>(BlockAt(step) + 2 * kHalves, run / kLanes * kLanes));
      if (kGguf.scale_bias != 0)
        fields = MultiplyAdd(fields, Broadcast(kGguf.scale_step), Broadcast(kGguf.scale_bias));
      // Where one vector has all of a block's fields, one product serves its scales and its mins.
      const Ints half =
          (LaneIndices() + run / kLanes * kLanes) / (kInfo.block_cols / kGguf.sub_cols);
      return Permute(fields * Permute(halves, half),
                     LaneIndices() * 8 / kGguf.sub_cols + run % kLanes);
    }
  }

  [[gnu::always_inline]] Words LookUpPieces(size_t step, int offset) const {
#ifdef __AVX512BW__
    return book_->Pieces(elements_ + step / 8 * kInfo.element_bits,
                         high_bits_ + step / 64 * kInfo.high_bits, offset > 0);
#else
    const size_t first = (step + offset) / 8;
    constexpr int kFurther = (kInfo.high_bits - kGguf.sign_bits) / kInfo.element_bits;
    const Words fields = LoadFields<kInfo.high_bits>(high_bits_, first);
    Words signs = fields & ((1 << kGguf.sign_bits) - 1);
    signs = (signs | signs << 12) & 0x000F000F;
    signs = (signs | signs << 6) & 0x03030303;
    signs = (signs | signs << 3) & 0x11111111;
    if (kGguf.sign_bits == 7) signs |= signs * 0x11111111 & 0x10000000;  // That sums them.
    const Words low = kInfo.element_bits == 1 ? LoadFields<8>(elements_, first)
                                              : ZeroExtend(Load<Halves>(elements_ + 2 * first));
    Words nibbles = signs << 3;
    for (int i = 0; i < kInfo.element_bits; ++i) {
      const Words further = fields >> (kGguf.sign_bits + i * kFurther) & ((1 << kFurther) - 1);
      nibbles |= LookUpWords(Weights::kBook.data(), (low >> 8 * i & 0xFF) | further << 8) << 16 * i;
    }
    return nibbles;
#endif
  }

  const uint8_t* elements_;
  const uint8_t* high_bits_;
  const uint8_t* scales_;
#ifdef __AVX512BW__
  const ShortBook<Weights>* book_;
#endif
};

// The formats of four bits that GGUF does not have to itself take their scales from quantised.h.
template <class Format>
class NibbleRow {
  static constexpr bool kIsInt4 = std::is_same_v<Format, Int4>;
  static constexpr ByteTable kDoubledFp4{{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};

 public:
  static constexpr CodeTraits kTraits = {
      .zero = kIsInt4 ? 0 : kDoubledFp4.zero,
      .most = kIsInt4 ? 15 : kDoubledFp4.most,
      .sub_cols = std::is_same_v<Format, Nvfp4> ? kNvfp4BlockSize : 32,
      .has_min = kIsInt4};
  static constexpr int kStepCols = kGroupCols;

  NibbleRow() = default;
  NibbleRow(const Record& record, size_t row)
      : floats_(record, row), elements_(record.elements + row * (record.cols / 2)) {}

  [[gnu::always_inline]] void PrefetchAfter(size_t step) const { floats_.PrefetchAfter(step); }

  [[gnu::always_inline]] Codes Unpack(size_t step, int /*offset*/) const {
    const auto nibbles = Load<Words>(elements_ + step / 2);
    return kIsInt4 ? SplitNibbles(nibbles) : kDoubledFp4.LookUp(nibbles);
  }
  [[gnu::always_inline]] Floats Scales(size_t step, int /*offset*/, int lanes) const {
    const Floats scales = floats_.Scales(step, lanes);
    return kIsInt4 ? scales : scales * (floats_.row_scale() * (kNibbleUnit / 2));
  }
  [[gnu::always_inline]] Floats Mins(size_t step, int /*offset*/, int lanes) const {
    return -floats_.Zeros(step, lanes) * floats_.Scales(step, lanes);
  }

 private:
  Format floats_;
  const uint8_t* elements_;
};

// Calls `body` with the row of a format that HasIntegerProducts.
template <class Body>
inline void WithCodeRow(WeightFormat format, const Body& body) {
  VisitFormat(format, [&]<class Weights>(Weights) SLUICE_INLINE {
    if constexpr (Weights::Info().gguf.type != 0) body(CodeRow<Weights>());
    if constexpr (std::is_same_v<Weights, Nvfp4Weights>) body(NibbleRow<Nvfp4>());
    if constexpr (std::is_same_v<Weights, Mxfp4Weights>) body(NibbleRow<Mxfp4>());
    if constexpr (std::is_same_v<Weights, Int4Weights>) body(NibbleRow<Int4>());
  });
}

// Writes `size` columns of a row from `col`, a multiple of kGroupCols, in the order of FP4.
template <class Row>
void WidenCodes(const Record& record, int row, int col, int size, float* __restrict to) {
  const Row weights(record, row);
  ForEachGroup(size, [&](size_t i, int lanes) SLUICE_INLINE {
    const auto offset = static_cast<int>((col + i) % Row::kStepCols);
    const size_t step = col + i - offset;
    weights.PrefetchAfter(step);
    const Codes codes = weights.Unpack(step, offset);
    const Floats scales = weights.Scales(step, offset, lanes);
    Floats mins = scales * static_cast<float>(-Row::kTraits.zero);
    if constexpr (Row::kTraits.has_min) mins = weights.Mins(step, offset, lanes);
#pragma GCC unroll 8
    for (int j = 0; j < kGroupVectors; ++j) {
      const Words bytes = (j % 2 == 0 ? codes.first : codes.second) >> j / 2 * 8 & 0xFF;
      Store(to + i + j * lanes, MultiplyAdd(ToFloats(bytes), scales, mins), lanes);
    }
  });
}

using RowWidener = void (*)(const Record& record, int row, int col, int size, float* to);

// For a format that is Widened.
inline RowWidener WidenerOf(WeightFormat format) {
  return VisitFormat(format, []<class Weights>(Weights) SLUICE_INLINE -> RowWidener {
    if constexpr (Weights::Info().gguf.type != 0 && Weights::Info().element_bits < 8)
      return WidenCodes<CodeRow<Weights>>;
    return nullptr;
  });
}

}  // namespace sluice::SLUICE_SIMD
