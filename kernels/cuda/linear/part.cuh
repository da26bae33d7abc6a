// Unpacking GGUF's formats, whose planes kernels/formats/gguf/layout.h describes. A lane takes a
// part, which is 32 columns of a row. All give their pieces in the order of NibbleOrder, so they
// can share their inputs with each other and with the other 4-bit formats.
#pragma once

#include <cuda_fp16.h>

#include "kernels/cuda/linear/formats.cuh"

namespace sluice::cuda {

constexpr int kPartCols = 32;

// Where a part is, in shared or in global memory.
struct PartPlace {
  const std::byte* elements;
  const std::byte* high;  // It and `scales` are at multiples of four bytes.
  unsigned high_bit;
  const std::byte* scales;
  unsigned scale_byte;  // Of its block.
  unsigned in_block;
  const uint32_t* book;
  uint32_t zero;       // Which the compiler must not know to be so.
  bool exists = true;  // If not, the memory may hold anything, and the weights are zeros.
};

__device__ inline uint32_t MultiplyAddPairs(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// Two bytes that hold values plus 128, as those values over 128. The selector puts each below a
// zero byte, where it is a BF16 of that many times 2^-133.
__device__ inline uint32_t PairOfBytes(uint32_t bytes, uint32_t selector) {
  return MultiplyAddPairs(__byte_perm(bytes, 0, selector), PairOfPowers(126), 0xBF80BF80);
}

// (bits & mask) | others, which the compiler would make two instructions.
__device__ inline uint32_t MaskAndSet(uint32_t bits, uint32_t mask, uint32_t others) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(bits) : "r"(mask), "r"(others));
  return bits;
}

// The bits of `first` where the mask is set, and of `second` elsewhere.
__device__ inline uint32_t SelectBits(uint32_t mask, uint32_t first, uint32_t second) {
  asm("lop3.b32 %0, %0, %1, %2, 0xE4;" : "+r"(first) : "r"(second), "r"(mask));
  return first;
}

// At least 32 bits from `bit` on, and 40 if that starts a byte.
__device__ inline uint64_t BitsAt(const std::byte* words, unsigned bit) {
  const uint32_t* at = &As<uint32_t>(words) + bit / 32;
  return (uint64_t{at[1]} << 32 | at[0]) >> bit % 32;
}

template <class Weights>
constexpr bool kStartsPositive = Weights::kValues[0] > 0;

// Of four of a type's values, as bytes.
template <class Weights, int kFirst>
constexpr uint32_t kMagnitudes = [] {
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i) {
    const int value = Weights::kValues[kFirst + i];
    bytes |= (value < 0 ? -value : value) << 8 * i;
  }
  return bytes;
}();

// What is read for a part.
template <class Weights>
struct PartBits {
  struct alignas(Weights::Info().element_bits < 4 ? 4 * Weights::Info().element_bits : 16) Words {
    uint32_t at[Weights::Info().element_bits];
  };

  Words words;
  uint64_t high;
  uint32_t halves;  // d, and then m.
  uint32_t scales;  // These two start with the part's fields.
  uint32_t mins;
};

template <class Weights>
class Part {
  static constexpr int kBits = Weights::Info().element_bits;
  static constexpr int kHighBits = Weights::Info().high_bits;  // Of a piece.
  static constexpr int kScaleBits = Weights::Info().gguf.scale_bits;
  static constexpr bool kHasMin = Weights::Info().gguf.has_min;
  static constexpr bool kMakesBytes = HasValues<Weights> || kBits == 8;
  // Codes with a min are centred too, so that rounding the scale costs the least.
  static constexpr int kZero = Weights::Info().gguf.zero;
  static constexpr int kCentre = kHasMin ? 1 << (kBits + kHighBits / 8 - 1) : 0;
  static constexpr float kUnit = kMakesBytes ? 128 : 1;

 public:
  static constexpr int kRuns = kPartCols / Weights::Info().gguf.sub_cols;  // With a scale each.
  static constexpr bool kHasOffset = !kMakesBytes;

  __device__ explicit Part(const PartPlace& place) : Part(Read(place)) {
    book_ = place.book;
    if constexpr (HasValues<Weights>) {
      // A constant would be loaded again for each use.
      tables_[0] = kMagnitudes<Weights, 0> | place.zero;
      tables_[1] = kMagnitudes<Weights, 8> | place.zero;
    }
  }

  // For a type with neither values nor a book.
  __device__ explicit Part(const PartBits<Weights>& bits) : high_(bits.high) {
#pragma unroll
    for (int i = 0; i < kBits; ++i) words_[i] = bits.words.at[i];
    const float2 d_and_m = __half22float2(As<__half2>(&bits.halves));
    if constexpr (kScaleBits == 0) {
      scales_[0] = d_and_m.x * kUnit;
      mins_[0] = kHasMin ? d_and_m.y : 0;
    } else {
      constexpr float kStep = Weights::Info().gguf.scale_step * kUnit;
      constexpr float kBias = Weights::Info().gguf.scale_bias * kUnit;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const float field = FieldOf(bits.scales, run);
        scales_[run] = d_and_m.x * (kStep == 1 && kBias == 0 ? field : fmaf(field, kStep, kBias));
        mins_[run] = kHasMin ? -d_and_m.y * FieldOf(bits.mins, run) : 0;
      }
    }
  }

  // The scale and the result are rounded to BF16.
  __device__ uint4 Piece(int piece) const {
    const float scale = scales_[piece * kRuns / 4];
    const float offset = fmaf(scale, kCentre, mins_[piece * kRuns / 4]);
    uint4 pairs = Values(piece);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      uint32_t& pair = (&pairs.x)[j];
      pair = kHasMin ? MultiplyAddPairs(pair, Pack(scale, scale), Pack(offset, offset))
                     : MultiplyPairs(pair, Pack(scale, scale));
    }
    return pairs;
  }

  // A weight is ScaleOf(run) times this, plus OffsetOf(run). It is exact, and has the fewest
  // instructions.
  __device__ uint4 Unscaled(int piece) const {
    if constexpr (HasBook<Weights>) {
      return LookUp(NibblesFromBook(piece));
    } else if constexpr (HasValues<Weights>) {
      return LookUp(words_[piece]);
    } else if constexpr (kBits == 8) {
      return OfBytes(Lows(words_[2 * piece], words_[2 * piece + 1]) ^ 0x80808080,
                     Highs(words_[2 * piece], words_[2 * piece + 1]) ^ 0x80808080);
    } else {
      return OfCodes(piece);
    }
  }
  __device__ float ScaleOf(int run) const { return scales_[run]; }
  __device__ float OffsetOf(int run) const { return fmaf(scales_[run], -128 - kZero, mins_[run]); }

  // Four columns of a piece, in their own order, as the reference decoder has them.
  __device__ float4 Exact(int piece, int half) const {
    const uint4 pairs = NibbleOrder::Restore(Values(piece));
    float4 values = Unpack(half == 0 ? uint2{pairs.x, pairs.y} : uint2{pairs.z, pairs.w});
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float& x = (&values.x)[i];
      x = fmaf(x + kCentre, scales_[piece * kRuns / 4], mins_[piece * kRuns / 4]);
    }
    return values;
  }

 private:
  __device__ static PartBits<Weights> Read(const PartPlace& place) {
    PartBits<Weights> bits{As<typename PartBits<Weights>::Words>(place.elements)};
    if constexpr (kHighBits == 8) bits.high = As<uint32_t>(place.high + place.high_bit / 8);
    if constexpr (kHighBits == 16) bits.high = As<uint64_t>(place.high + place.high_bit / 8);
    if constexpr (kHighBits % 8 != 0) bits.high = BitsAt(place.high, place.high_bit);
    const std::byte* block = place.scales + place.scale_byte;
    bits.halves = kHasMin ? As<uint32_t>(block) : As<uint16_t>(block);
    if (!place.exists) bits.halves = 0;
    if constexpr (kScaleBits > 0) bits.scales = FieldsAt(place, place.in_block);
    if constexpr (kScaleBits > 0 && kHasMin) bits.mins = FieldsAt(place, 8 + place.in_block);
    return bits;
  }

  // Those of the block's `index`-th part, counting on through the mins.
  __device__ static uint32_t FieldsAt(const PartPlace& place, unsigned index) {
    constexpr int kWidth = kScaleBits * kRuns;
    const unsigned first = place.scale_byte + (kHasMin ? 4 : 2);
    if (kWidth == 16) return As<uint16_t>(place.scales + first + 2 * index);
    if (kWidth == 8) return As<uint8_t>(place.scales + first + index);
    if (kWidth == 4) return As<uint8_t>(place.scales + first + index / 2) >> index % 2 * 4;
    return BitsAt(place.scales, 8 * first + kWidth * index);
  }

  // In the last bits of the float 2^23, it adds its own value.
  __device__ static float FieldOf(uint32_t fields, int run) {
    return __uint_as_float(
               MaskAndSet(fields >> run * kScaleBits, (1 << kScaleBits) - 1, 0x4B000000)) -
           0x1p23F;
  }

  // Less kCentre and divided by kUnit, which BF16 holds exactly.
  __device__ uint4 Values(int piece) const {
    constexpr uint32_t kMinusZero = (0xC300 + kZero + kCentre) * 0x00010001U;
    uint4 pairs = Unscaled(piece);
#pragma unroll
    for (int j = 0; j < 4 && kHasOffset; ++j)
      (&pairs.x)[j] = MultiplyAddPairs((&pairs.x)[j], PairOfPowers(0), kMinusZero);
    return pairs;
  }

  // A code in the last bits of the BF16 128 adds its own value.
  __device__ uint4 OfCodes(int piece) const {
    constexpr uint32_t kMask = ((1 << (kBits + kHighBits / 8)) - 1) * 0x00010001;
    const auto pair = [](uint32_t codes) { return MaskAndSet(codes, kMask, 0x43004300); };
    uint32_t low = words_[piece * kBits / 4] >> piece * kBits % 4;
    const uint32_t high = high_ >> piece * kHighBits / 32 * 32;
    const int shift = piece * kHighBits / 8 % 4;
    if (kBits == 4 && kHighBits > 0) {
      const uint32_t even = SelectBits(0x0F0F0F0F, low, high << (4 - shift));
      const uint32_t odd = SelectBits(0x0F0F0F0F, low >> 4, high >> shift);
      return {pair(even), pair(odd), pair(even >> 8), pair(odd >> 8)};
    }
    if (kHighBits > 0)
      low = SelectBits(0x33333333, low, shift <= 2 ? high << (2 - shift & 3) : high >> 1);
    return {pair(low), pair(low >> 4), pair(low >> 8), pair(low >> 12)};
  }

  // Of values plus 128: columns 0, 1, 4 and 5, and then 2, 3, 6 and 7.
  __device__ static uint4 OfBytes(uint32_t first, uint32_t second) {
    return {PairOfBytes(first, 0x4240), PairOfBytes(first, 0x4341), PairOfBytes(second, 0x4240),
            PairOfBytes(second, 0x4341)};
  }

  // Each half of a type's values has one sign. Selecting bytes looks magnitudes up in a half, and
  // gives 0 for an index with its highest bit set.
  __device__ uint4 LookUp(uint32_t nibbles) const {
    const auto in_half = [](uint32_t low, uint32_t high, uint32_t indices) {
      asm("prmt.b32 %0, %1, %2, %0;" : "+r"(indices) : "r"(low), "r"(high));
      return indices;
    };
    const auto bytes = [&](uint32_t indices) {
      const uint32_t first = in_half(tables_[0], kMagnitudes<Weights, 4>, indices);
      const uint32_t second = in_half(tables_[1], kMagnitudes<Weights, 12>, indices ^ 0x8888);
      return kStartsPositive<Weights> ? 0x80808080 + first - second : 0x80808080 + second - first;
    };
    return OfBytes(bytes(__byte_perm(nibbles, 0, 0x20)), bytes(__byte_perm(nibbles, 0, 0x31)));
  }

  __device__ uint32_t NibblesFromBook(int piece) const {
    constexpr int kSignBits = Weights::Info().gguf.sign_bits;
    constexpr int kFurther = (kHighBits - kSignBits) / kBits;
    const uint32_t field = high_ >> piece * kHighBits;
    uint32_t signs = field & ((1 << kSignBits) - 1);
    if (kSignBits == 7) signs |= __popc(signs) << 7;
    signs = ((signs & 255) * 0x1001 & 0x000F000F) * 0x41 & 0x03030303;
    uint32_t entries = 0;
#pragma unroll
    for (int i = 0; i < kBits; ++i) {
      const int byte = piece * kBits + i;
      const uint32_t further = field >> (kSignBits + i * kFurther) & ((1 << kFurther) - 1);
      entries += __ldg(book_ + __byte_perm(words_[byte / 4], further, 0x5540 + byte % 4)) << 16 * i;
    }
    return MaskAndSet(signs * 72, 0x88888888, entries);
  }

  const uint32_t* book_;
  uint32_t tables_[2];
  uint32_t words_[kBits];
  uint64_t high_;
  float scales_[kRuns];
  float mins_[kRuns];
};

// Two other formats, for the kernels that take parts. This one is for small matrices.
template <>
class Part<PlainWeights<FloatType::kBF16>> {
 public:
  __device__ explicit Part(const PartPlace& place) : pieces_(&As<uint4>(place.elements)) {}
  __device__ uint4 Piece(int piece) const { return NibbleOrder::Arrange(pieces_[piece]); }

 private:
  const uint4* pieces_;
};

// Its pieces are divided by RowScale.
template <>
class Part<Nvfp4Weights> {
 public:
  __device__ explicit Part(const PartPlace& place)
      : chunk_{As<uint4>(place.elements), As<uint16_t>(place.scales + place.scale_byte)} {}
  __device__ uint4 Piece(int piece) const { return Nvfp4Format::Decode(chunk_, piece); }

 private:
  PackedChunk chunk_;
};

// Calls function(the struct of one of GGUF's formats).
template <class Function>
__device__ __forceinline__ void WithGgufWeights(WeightFormat format, Function function) {
  switch (format) {
#define SLUICE_CALL(format, Weights) \
  case WeightFormat::format:         \
    return function(Weights());
    SLUICE_GGUF_FORMATS(SLUICE_CALL)
#undef SLUICE_CALL
    default:
      __builtin_unreachable();
  }
}

}  // namespace sluice::cuda
