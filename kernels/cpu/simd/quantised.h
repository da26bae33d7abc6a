// One traits struct for each quantised format of weights. An object is a view of one row, which is
// read a group of columns at a time:
//   weight = Unpack(col, j, lanes) * Scales(col, lanes) * row_scale()
// for vector j of the group at `col`. Whatever power of two the first two are off by is made good
// in the third. Vectors of a group share some work, which the compiler does once in an unrolled
// loop.
#pragma once

#include "kernels/cpu/simd/formats.h"
#include "kernels/formats/weight.h"

namespace sluice::SLUICE_SIMD {

constexpr int kGroupVectors = 8;
constexpr int kGroupCols = kGroupVectors * kLanes;
static_assert(kFp8BlockSize % kGroupCols == 0);

// Calls body(col, lanes) for each group. The last may fill fewer lanes, a multiple of four. Its
// vectors are then that much shorter in the input too. What a format reads into the other lanes
// must be finite, and lie within the record.
template <class Body>
[[gnu::always_inline]] inline void ForEachGroup(size_t cols, const Body& body) {
  size_t col = 0;
  for (; col + kGroupCols <= cols; col += kGroupCols) body(col, kLanes);
  if constexpr (kLanes > 4) {
    if (col < cols) body(col, kLanes == 8 ? 4 : static_cast<int>(cols - col) / kGroupVectors);
  }
}

// The parts of a weight's record.
struct Record {
  [[gnu::flatten]] explicit Record(const Weight& weight)
      : elements(static_cast<const uint8_t*>(weight.data)),
        block_scales(elements + BlockScalesOffset(weight)),
        row_scales(reinterpret_cast<const float*>(elements + RowScalesOffset(weight))),
        high_bits(elements + HighBitsOffset(weight)),
        cols(weight.cols),
        blocks_per_row(BlocksPerRow(weight)),
        group_shift(weight.group > 0 ? __builtin_ctz(weight.group) : 0) {}

  const uint8_t* elements;
  const uint8_t* block_scales;
  const float* row_scales;
  const uint8_t* high_bits;
  size_t cols;
  size_t blocks_per_row;
  int group_shift;
};

// Far enough to cover the latency of memory at the rate at which a core reads each of its streams.
constexpr size_t kLeadBytes = 1024;

class Fp8Elements {
 public:
  Fp8Elements() = default;
  Fp8Elements(const Record& record, size_t row) : elements_(record.elements + row * record.cols) {}

  [[gnu::always_inline]] void PrefetchAfter(size_t col) const {
    for (int i = 0; i < kGroupCols; i += kCacheLine) Prefetch(elements_ + col, kLeadBytes + i);
  }

  [[gnu::always_inline]] Floats Unpack(size_t col, int j, int lanes) const {
    if (lanes < kLanes)
      return F16::Widen(E4M3::AsF16(SignExtend(Load<Bytes>(elements_ + col + j * lanes))));
    const HalvesPair pair = SignExtendTwoVectors(elements_ + col + j / 2 * 2 * kLanes);
    return F16::Widen(HalfOf(E4M3::AsF16(pair), j % 2));
  }

 private:
  const uint8_t* elements_;
};

class Fp8 : public Fp8Elements {
 public:
  Fp8() = default;
  Fp8(const Record& record, size_t row)
      : Fp8Elements(record, row), scale_(record.row_scales + row) {}

  static Floats Scales(size_t /*col*/, int /*lanes*/) { return Broadcast(1); }
  float row_scale() const { return *scale_ * E4M3::kOverF16; }

 private:
  const float* scale_;
};

class Fp8Block : public Fp8Elements {
 public:
  Fp8Block() = default;
  Fp8Block(const Record& record, size_t row)
      : Fp8Elements(record, row),
        scales_(reinterpret_cast<const float*>(record.block_scales) +
                row / kFp8BlockSize * record.blocks_per_row) {}

  Floats Scales(size_t col, int /*lanes*/) const { return Broadcast(scales_[col / kFp8BlockSize]); }
  static float row_scale() { return E4M3::kOverF16; }

 private:
  const float* scales_;
};

// In FP4 a group is one vector of words, and vector j is nibble j of every word. So no weight
// changes its lane, and one vector of scales serves the whole group. The input is put in that order
// instead.
//
// Nibble gives E2M1 times kNibbleUnit.
#if defined(__AVX512F__)
constexpr float kNibbleUnit = 1;

// The permutation looks only at the low four bits of an index.
[[gnu::always_inline]] inline Floats Nibble(Words words, int j) {
  const Floats values = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  return _mm512_maskz_permutexvar_ps(0xFFFF, reinterpret_cast<__m512i>(words >> 4 * j), values);
}
#elif defined(__AVX2__)
constexpr float kNibbleUnit = 0x1p25F;

// Looks up twice the value as a byte, and moves that to the top of its word.
[[gnu::always_inline]] inline Floats Nibble(Words words, int j) {
  const __m256i values = _mm256_setr_epi8(0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12,
                                          0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12);
  const Words nibbles = words >> j % 2 * 4 & 0x0F0F0F0F;
  const __m256i bytes = _mm256_shuffle_epi8(values, reinterpret_cast<__m256i>(nibbles));
  if (j / 2 == 3) return _mm256_cvtepi32_ps(bytes & _mm256_set1_epi32(-0x1000000));
  const Words to_top = (Words{0, 4, 8, 12, 0, 4, 8, 12} + j / 2) << 24 | 0x808080;
  return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, reinterpret_cast<__m256i>(to_top)));
}
#else
constexpr float kNibbleUnit = 1;

// From 1 up, the three bits count on from the FP32 of 0.5.
[[gnu::always_inline]] inline Floats Nibble(Words words, int j) {
  const Words nibble = words >> 4 * j;
  const auto code = reinterpret_cast<Ints>(nibble & 7);
  const Ints magnitude = ((code > 0) & 0x3F000000) + ((code > 1) & code << 22);
  return reinterpret_cast<Floats>(reinterpret_cast<Words>(magnitude) | (nibble & 8) << 28);
}
#endif

class Nvfp4 {
 public:
  Nvfp4() = default;
  Nvfp4(const Record& record, size_t row)
      : elements_(record.elements + row * (record.cols / 2)),
        scales_(record.block_scales + row * (record.cols / kNvfp4BlockSize)),
        row_scale_(record.row_scales + row) {}

  [[gnu::always_inline]] void PrefetchAfter(size_t col) const {
    Prefetch(elements_ + col / 2, kLeadBytes);
    Prefetch(scales_ + col / kNvfp4BlockSize, kLeadBytes / 4);
  }

  [[gnu::always_inline]] Floats Unpack(size_t col, int j, int /*lanes*/) const {
    return Nibble(Load<Words>(elements_ + col / 2), j);
  }

  // A block is two words, so each scale fills two lanes.
  [[gnu::always_inline]] Floats Scales(size_t col, int /*lanes*/) const {
    const uint8_t* scales = scales_ + col / kNvfp4BlockSize;
#ifdef __AVX2__
    int64_t packed = 0;
    std::memcpy(&packed, scales, kLanes / 2);
    const __m128i once = _mm_cvtsi64_si128(packed);
    const __m128i twice = _mm_unpacklo_epi8(once, once);
    return F16::Widen(E4M3::AsF16(SignExtend(Load<Bytes>(reinterpret_cast<const char*>(&twice)))));
#else
    Halves twice{};
    for (int lane = 0; lane < kLanes; ++lane) twice[lane] = scales[lane / 2];
    return F16::Widen(E4M3::AsF16(twice));
#endif
  }

  float row_scale() const { return *row_scale_ * (E4M3::kOverF16 / kNibbleUnit); }

 private:
  const uint8_t* elements_;
  const uint8_t* scales_;
  const float* row_scale_;
};

class Mxfp4 {
 public:
  Mxfp4() = default;
  Mxfp4(const Record& record, size_t row)
      : elements_(record.elements + row * (record.cols / 2)),
        scales_(record.block_scales + row * (record.cols / kMxfp4BlockSize)) {}

  [[gnu::always_inline]] void PrefetchAfter(size_t col) const {
    Prefetch(elements_ + col / 2, kLeadBytes);
    Prefetch(scales_ + col / kMxfp4BlockSize, kLeadBytes / 4);
  }

  [[gnu::always_inline]] Floats Unpack(size_t col, int j, int lanes) const {
    return Nibble(Load<Words>(reinterpret_cast<const uint32_t*>(elements_ + col / 2), lanes), j);
  }

  // A block is four words, and its scale is the exponent of an FP32. So 2^-127 is read as 0.
  [[gnu::always_inline]] Floats Scales(size_t col, int lanes) const {
    const uint8_t* scales = scales_ + col / kMxfp4BlockSize;
    uint32_t packed = 0;
    if (lanes == kLanes) {
      std::memcpy(&packed, scales, kLanes / 4);
    } else {
      for (int i = 0; i < lanes / 4; ++i) packed |= uint32_t{scales[i]} << 8 * i;
    }
    const auto shifts = reinterpret_cast<Words>(LaneIndices() / 4 * 8);
    return reinterpret_cast<Floats>((packed >> shifts & 0xFF) << 23);
  }

  static float row_scale() { return 1 / kNibbleUnit; }

 private:
  const uint8_t* elements_;
  const uint8_t* scales_;
};

// In the order of FP4.
class Int4 {
 public:
  Int4() = default;
  Int4(const Record& record, size_t row)
      : elements_(record.elements + row * (record.cols / 2)),
        groups_(reinterpret_cast<const Int4Group*>(record.block_scales) +
                row * record.blocks_per_row),
        shift_(record.group_shift) {}

  [[gnu::always_inline]] void PrefetchAfter(size_t col) const {
    Prefetch(elements_ + col / 2, kLeadBytes);
    Prefetch(groups_ + (col >> shift_), kLeadBytes / 4);
  }

  [[gnu::always_inline]] Floats Unpack(size_t col, int j, int lanes) const {
    const Words nibbles = Load<Words>(elements_ + col / 2) >> 4 * j & 15;
    const Words steps = nibbles - (Groups(col, lanes) & Int4Group::kZeroMask);
    return __builtin_convertvector(reinterpret_cast<Ints>(steps), Floats);
  }

  [[gnu::always_inline]] Floats Scales(size_t col, int lanes) const {
    return reinterpret_cast<Floats>(Groups(col, lanes) & ~Int4Group::kZeroMask);
  }

  [[gnu::always_inline]] Floats Zeros(size_t col, int lanes) const {
    return __builtin_convertvector(
        reinterpret_cast<Ints>(Groups(col, lanes) & Int4Group::kZeroMask), Floats);
  }

  static float row_scale() { return 1; }

 private:
  // Of each lane's word. The least group is four words.
  [[gnu::always_inline]] Words Groups(size_t col, int lanes) const {
    Words groups = groups_[col >> shift_].bits + Words{};
    for (int quad = 1; quad < lanes / 4; ++quad) {
      const Words later = groups_[(col + quad * Int4Group::kLeastSize) >> shift_].bits + Words{};
      groups = LaneIndices() >= 4 * quad ? later : groups;
    }
    return groups;
  }

  const uint8_t* elements_;
  const Int4Group* groups_;
  int shift_;
};

// Q8_0, in the natural order. A vector lies within one block, so it is scaled as it is unpacked.
class Q8 {
 public:
  Q8() = default;
  Q8(const Record& record, size_t row)
      : elements_(record.elements + row * record.cols),
        scales_(record.block_scales + row * record.blocks_per_row * sizeof(uint16_t)) {}

  [[gnu::always_inline]] void PrefetchAfter(size_t col) const {
    for (int i = 0; i < kGroupCols; i += kCacheLine) Prefetch(elements_ + col, kLeadBytes + i);
    Prefetch(scales_ + col / 16, kLeadBytes / 4);
  }

  [[gnu::always_inline]] Floats Unpack(size_t col, int j, int lanes) const {
    const Floats values = __builtin_convertvector(WidenBytes(elements_ + col + j * lanes), Floats);
    const Floats scales = F16::Widen(Load<Halves>(scales_ + col / 16));
    // A short vector may lie across two blocks, and its idle lanes stay in the last.
    const Ints place = lanes == kLanes ? Ints{} : (LaneIndices() < lanes) & LaneIndices();
    return values * Permute(scales, (place + j * lanes) >> 5);
  }

  static Floats Scales(size_t /*col*/, int /*lanes*/) { return Broadcast(1); }
  static float row_scale() { return 1; }

 private:
  const uint8_t* elements_;
  const uint8_t* scales_;
};

// Stands for GGUF's other formats, which code_rows.h widens into a buffer.
struct Widened {};

template <class Format>
concept Quantised = std::is_constructible_v<Format, Record, size_t>;

// Calls `body` with the traits of `format`.
template <class Body>
inline void WithFormat(WeightFormat format, const Body& body) {
  switch (format) {
    case WeightFormat::kF32:
      return body(F32{});
    case WeightFormat::kF16:
      return body(F16{});
    case WeightFormat::kBF16:
      return body(Bf16{});
    case WeightFormat::kFp8:
      return body(Fp8{});
    case WeightFormat::kFp8Block:
      return body(Fp8Block{});
    case WeightFormat::kNvfp4:
      return body(Nvfp4{});
    case WeightFormat::kMxfp4:
      return body(Mxfp4{});
    case WeightFormat::kInt4:
      return body(Int4{});
      SLUICE_GGUF_CASES
      return format == WeightFormat::kQ8_0 ? body(Q8{}) : body(Widened{});
  }
}

}  // namespace sluice::SLUICE_SIMD
