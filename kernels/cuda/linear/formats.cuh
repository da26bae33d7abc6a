// The weight formats as tensor cores take them: each is unpacked to BF16 in registers, with integer
// and BF16 instructions that every supported GPU has.
//
// A chunk is 64 bytes of a row, 16 for each of four lanes. A lane's bytes are kPieces pieces of
// eight consecutive columns. Decode gives a piece, divided by RowScale, in an order of the format's
// choosing: element e of its pair j is column ColumnOf(j, e). Arrange puts eight inputs in that
// order, and Restore undoes it. If a format has block scales, one Scale is all that a lane's part
// of a chunk needs.
#pragma once

#include <type_traits>

#include "kernels/cuda/runtime/queue.h"
#include "kernels/cuda/runtime/warp.cuh"
#include "kernels/formats/weight.h"

namespace sluice::cuda {

struct PackedChunk {
  uint4 data;
  uint32_t scales;
};

template <class T>
__device__ const T* PartOf(const Weight& weight, size_t offset) {
  return reinterpret_cast<const T*>(static_cast<const std::byte*>(weight.data) + offset);
}

__device__ inline uint32_t MultiplyPairs(uint32_t a, uint32_t b) {
  const __nv_bfloat162 product = __hmul2(As<__nv_bfloat162>(&a), As<__nv_bfloat162>(&b));
  return As<uint32_t>(&product);
}

// Two BF16 numbers of 2^exponent.
__device__ constexpr uint32_t PairOfPowers(int exponent) { return (127 + exponent) * 0x00800080; }

// Eight E4M3 numbers times 2^-120 times the BF16 pair `factor`. Moving the bits into a BF16's
// fields keeps subnormals right, and leaves only the exponent's bias to correct.
__device__ inline uint4 WidenE4M3(uint2 bytes, uint32_t factor) {
  const auto pair = [&](uint32_t word, uint32_t selector) {
    uint32_t extended;  // Two bytes, each with its sign spread over the byte above.
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(extended) : "r"(word), "r"(selector));
    return MultiplyPairs(extended << 4 & 0x87F087F0, factor);
  };
  return {pair(bytes.x, 0x9180), pair(bytes.x, 0xB3A2), pair(bytes.y, 0x9180),
          pair(bytes.y, 0xB3A2)};
}

struct NaturalOrder {
  __device__ static int ColumnOf(int pair, int element) { return 2 * pair + element; }
  __device__ static uint4 Arrange(uint4 inputs) { return inputs; }
  __device__ static uint4 Restore(uint4 piece) { return piece; }
};

struct Bf16Format : NaturalOrder {
  static constexpr int kPieces = 1;
  static constexpr float kUnit = 1;

  __device__ static uint4 Decode(const PackedChunk& chunk, int) { return chunk.data; }
};

struct Fp8Elements : NaturalOrder {
  static constexpr int kPieces = 2;
  static constexpr float kUnit = 0x1p8F;

  __device__ static uint4 Widen(uint4 data, int piece, uint32_t factor) {
    return WidenE4M3(piece == 0 ? uint2{data.x, data.y} : uint2{data.z, data.w}, factor);
  }
};

struct Fp8Format : Fp8Elements {
  static constexpr WeightFormat kWithRowScales = WeightFormat::kFp8;

  __device__ static uint4 Decode(const PackedChunk& chunk, int piece) {
    return Widen(chunk.data, piece, PairOfPowers(112));
  }
};

// A block's scale is multiplied in as a BF16, which is how checkpoints store it.
struct Fp8BlockFormat : Fp8Elements {
  using Scale = uint32_t;
  static constexpr int kPartsPerScale = kFp8BlockSize / 16;
  static constexpr int kRowsPerScale = kFp8BlockSize;

  __device__ static uint4 Decode(const PackedChunk& chunk, int piece) {
    const float factor = __uint_as_float(chunk.scales) * 0x1p112F;
    return Widen(chunk.data, piece, Pack(factor, factor));
  }
};

// Nibbles four apart share a register, since one mask then picks both.
struct NibbleOrder {
  static constexpr int kPieces = 4;

  __device__ static int ColumnOf(int pair, int element) { return pair + 4 * element; }
  __device__ static uint4 Arrange(uint4 v) {
    return {Lows(v.x, v.z), Highs(v.x, v.z), Lows(v.y, v.w), Highs(v.y, v.w)};
  }
  __device__ static uint4 Restore(uint4 v) {
    return {Lows(v.x, v.y), Lows(v.z, v.w), Highs(v.x, v.y), Highs(v.z, v.w)};
  }
};

template <class ScaleType>
struct NibbleElements : NibbleOrder {
  using Scale = ScaleType;
  static constexpr int kPartsPerScale = 1;
  static constexpr int kRowsPerScale = 1;
};

// All of GGUF's own, which a kernel tells apart as it runs: see part.cuh.
struct GgufFormats : NibbleOrder {
  static constexpr float kUnit = 1;
};

template <class ScaleType>
struct Fp4Elements : NibbleElements<ScaleType> {
  // Eight E2M1 numbers times 2^-126 times the BF16 pair `factor`. Such a BF16 has the sign six bits
  // further from the others than a nibble has. One selection moves them apart for two nibbles.
  __device__ static uint4 Widen(uint32_t word, uint32_t factor) {
    const auto spread = [](uint32_t signs, uint32_t others) {
      uint32_t both;
      asm("lop3.b32 %0, %1, %2, 0x88008800, 0xE4;" : "=r"(both) : "r"(signs), "r"(others));
      return both;
    };
    const auto pair = [&](uint32_t bits) { return MultiplyPairs(bits & 0x81C081C0, factor); };
    const uint32_t low = spread(word << 8, word << 2);
    const uint32_t high = spread(word, word >> 6);
    return {pair(low << 4), pair(low), pair(high << 4), pair(high)};
  }
};

// The product with the block's scale has six significant bits, so it is exact.
struct Nvfp4Format : Fp4Elements<uint16_t> {
  static constexpr WeightFormat kWithRowScales = WeightFormat::kNvfp4;
  static constexpr float kUnit = 0x1p8F;

  __device__ static uint4 Decode(const PackedChunk& chunk, int piece) {
    // Both scales at once, as in WidenE4M3.
    const uint32_t bits = __byte_perm(chunk.scales, 0, 0x4140) << 4 & 0x07F007F0;
    const uint32_t both = MultiplyPairs(MultiplyPairs(bits, PairOfPowers(120)), PairOfPowers(118));
    const __nv_bfloat162 pair = As<__nv_bfloat162>(&both);
    const __nv_bfloat162 factor = piece < 2 ? __low2bfloat162(pair) : __high2bfloat162(pair);
    return Widen((&chunk.data.x)[piece], As<uint32_t>(&factor));
  }
};

// A scale above 2^27 becomes infinite, which fails the request.
struct Mxfp4Format : Fp4Elements<uint8_t> {
  static constexpr float kUnit = 0x1p26F;

  __device__ static uint4 Decode(const PackedChunk& chunk, int piece) {
    return Widen((&chunk.data.x)[piece], min(chunk.scales + 100, 255U) * 0x00800080);
  }
};

// A nibble in the last bits of the BF16 128 adds its own value, so the difference is exact. The
// scale and the product are rounded.
struct Int4Format : NibbleElements<uint32_t> {
  static constexpr float kUnit = 1;

  __device__ static uint4 Decode(const PackedChunk& chunk, int piece) {
    constexpr uint32_t kPairOf128 = 0x43004300;
    const uint32_t zeros = __byte_perm(chunk.scales, kPairOf128, 0x5050);
    const float scale = __uint_as_float(chunk.scales & ~Int4Group::kZeroMask);
    const auto pair = [&](int j) {
      const uint32_t biased = ((&chunk.data.x)[piece] >> 4 * j & 0x000F000F) | kPairOf128;
      const __nv_bfloat162 steps = __hsub2(As<__nv_bfloat162>(&biased), As<__nv_bfloat162>(&zeros));
      return MultiplyPairs(As<uint32_t>(&steps), Pack(scale, scale));
    };
    return {pair(0), pair(1), pair(2), pair(3)};
  }
};

// A lone load, so that a thread need not wait for it until it multiplies by kUnit.
template <class Format>
__device__ float StoredRowScale(Weight weight, int row) {
  if constexpr (requires { Format::kWithRowScales; }) {
    weight.format = Format::kWithRowScales;  // So that the offset has no branches.
    return LoadEarly(PartOf<float>(weight, RowScalesOffset(weight)) + row);
  }
  return 1;
}

template <class Format>
__device__ float RowScale(const Weight& weight, int row) {
  return Format::kUnit * StoredRowScale<Format>(weight, row);
}

template <class Format>
constexpr int kLaneCols = 8 * Format::kPieces;
template <class Format>
constexpr int kChunkCols = 4 * kLaneCols<Format>;

// Where a row is in a weight. Lanes' parts of chunks are numbered along it.
template <class Format>
class PackedRow {
 public:
  static constexpr bool kScaled = requires { typename Format::Scale; };

  PackedRow() = default;
  __device__ PackedRow(const Weight& weight, int row) {
    const unsigned parts = static_cast<unsigned>(weight.cols) / kLaneCols<Format>;
    first_part_ = row * parts;
    if constexpr (kScaled)
      first_scale_ =
          static_cast<unsigned>(row) / Format::kRowsPerScale * (ScaleOf(weight, parts - 1) + 1);
  }

  __device__ const uint4* Part(const Weight& weight, unsigned part) const {
    return PartOf<uint4>(weight, 0) + (first_part_ + part);
  }
  __device__ uint32_t LoadScale(const Weight& weight, unsigned part) const {
    if constexpr (kScaled) return __ldg(Scale(weight, part));
    return 0;
  }
  __device__ PackedChunk Load(const Weight& weight, unsigned part) const {
    return {LoadStreaming(Part(weight, part)), LoadScale(weight, part)};
  }

  // A lane's place in a row, from which its parts of the next chunks are at constant offsets.
  struct Cursor {
    // `chunks` further on.
    __device__ PackedChunk Load(const Weight& weight, int chunks) const {
      PackedChunk chunk{LoadStreaming(data + 4 * chunks)};
      if constexpr (kScaled)
        chunk.scales =
            __ldg(static_cast<const typename Format::Scale*>(scales) + ScaleOf(weight, 4 * chunks));
      return chunk;
    }
    // By an even number of them.
    __device__ void Advance(const Weight& weight, int chunks) {
      data += 4 * chunks;
      if constexpr (kScaled)
        scales = static_cast<const typename Format::Scale*>(scales) + ScaleOf(weight, 4 * chunks);
    }

    const uint4* data;
    const void* scales;
  };
  // `part` is the lane's of an even chunk.
  __device__ Cursor At(const Weight& weight, unsigned part) const {
    Cursor cursor{Part(weight, part)};
    if constexpr (kScaled) cursor.scales = Scale(weight, part);
    return cursor;
  }

  __device__ auto Scale(const Weight& weight, unsigned part) const {
    const size_t elements =
        size_t{static_cast<unsigned>(weight.rows)} * static_cast<unsigned>(weight.cols);
    return PartOf<typename Format::Scale>(weight, PartBytes(2 * elements / Format::kPieces)) +
           (first_scale_ + ScaleOf(weight, part));
  }

  // Numbered along a row. For INT4's groups of 32, 64 and 128, the shift is 0, 1 and 2.
  __device__ static unsigned ScaleOf(const Weight& weight, unsigned part) {
    if constexpr (std::is_same_v<Format, Int4Format>) return part >> (weight.group >> 6);
    return part / Format::kPartsPerScale;
  }

 private:
  unsigned first_part_;
  unsigned first_scale_;
};

// sums += two rows' pieces times a token's arranged inputs.
__device__ inline void MmaPiece(float4& sums, uint4 upper, uint4 lower, uint4 inputs) {
  Mma(sums, {upper.x, lower.x, upper.y, lower.y}, inputs.x, inputs.y);
  Mma(sums, {upper.z, lower.z, upper.w, lower.w}, inputs.z, inputs.w);
}

// Calls function(Format()).
template <class Function>
void WithFormat(WeightFormat format, Function function) {
  switch (format) {
    case WeightFormat::kF32:  // The back end asks for every plain weight as BF16.
    case WeightFormat::kF16:
    case WeightFormat::kBF16:
      return function(Bf16Format());
    case WeightFormat::kFp8:
      return function(Fp8Format());
    case WeightFormat::kFp8Block:
      return function(Fp8BlockFormat());
    case WeightFormat::kNvfp4:
      return function(Nvfp4Format());
    case WeightFormat::kMxfp4:
      return function(Mxfp4Format());
    case WeightFormat::kInt4:
      return function(Int4Format());
      SLUICE_GGUF_CASES
      Check(cudaErrorNotSupported, "choosing the kernel for a format");
  }
}

// Calls function(a format whose inputs are in the same order).
template <class Function>
void WithOrderOf(WeightFormat format, Function function) {
  if (!IsQuantised(format)) return function(Bf16Format());
  if (IsGgufFormat(format) || InfoOf(format).element_bits == 4) return function(NibbleOrder());
  function(Fp8Elements());
}

}  // namespace sluice::cuda
