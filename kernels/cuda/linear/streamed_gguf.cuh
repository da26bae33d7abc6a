// GGUF's commonest types as formats of tile_stream.cuh, which starts sooner than the rings do, but
// needs a kernel for each format.
#pragma once

#include "kernels/cuda/linear/part.cuh"
#include "kernels/cuda/linear/tile_stream.cuh"

namespace sluice::cuda {

// The scale and the product are rounded.
struct Q80Format : NaturalOrder {
  using Scale = uint16_t;
  static constexpr int kPieces = 2;
  static constexpr int kPartsPerScale = 2;
  static constexpr int kRowsPerScale = 1;
  static constexpr float kUnit = 128;

  __device__ static uint4 Decode(const PackedChunk& chunk, int piece) {
    const float scale = __half2float(__ushort_as_half(chunk.scales));
    const auto pair = [&](int word, uint32_t selector) {
      const uint32_t values = PairOfBytes((&chunk.data.x)[word] ^ 0x80808080, selector);
      return MultiplyPairs(values, Pack(scale, scale));
    };
    return {pair(2 * piece, 0x4140), pair(2 * piece, 0x4342), pair(2 * piece + 1, 0x4140),
            pair(2 * piece + 1, 0x4342)};
  }
};

// A lane takes a whole part, so these formats can share their staged inputs.
template <class Weights>
struct PartFormat : GgufFormats {};

template <class Format>
constexpr bool kIsPartFormat = std::is_base_of_v<GgufFormats, Format>;

template <class Weights>
class StreamedChunk<PartFormat<Weights>> {
  static constexpr int kBits = Weights::Info().element_bits;
  static constexpr int kHighBits = Weights::Info().high_bits;
  static constexpr int kScaleBits = Weights::Info().gguf.scale_bits;
  static constexpr int kScaleBytes = Weights::Info().block_scale_bytes;
  static constexpr int kBlockParts = Weights::Info().block_cols / kPartCols;
  // Each lane of a quad then loads one of the block's four words of scales.
  static constexpr bool kSharesScales = kScaleBytes == sizeof(uint4);

 public:
  static constexpr int kRegisters = kBits + kHighBits / 8 + (kScaleBits == 8 ? 2 : 1);

  __device__ void Load(const Weight& weight, int row, unsigned part) {
    const unsigned row_parts = static_cast<unsigned>(weight.cols) / kPartCols;
    const size_t parts = weight.rows * row_parts;
    const size_t scales = PartBytes(parts * 4 * kBits);
    const size_t high = scales + PartBytes(parts / kBlockParts * kScaleBytes);
    const unsigned at = row * row_parts + part;

    const uint4* words = PartOf<uint4>(weight, 0) + at * (kBits / 4);
#pragma unroll
    for (int i = 0; i < kBits / 4; ++i)  // Two loads share their sectors, through L1.
      As<uint4>(bits_.words.at + 4 * i) = kBits == 4 ? LoadStreaming(words) : __ldg(words + i);
    if constexpr (kHighBits == 8) bits_.high = __ldg(PartOf<uint32_t>(weight, high) + at);
    if constexpr (kHighBits == 16) bits_.high = __ldg(PartOf<uint64_t>(weight, high) + at);
    if constexpr (kSharesScales) {
      bits_.halves = __ldg(PartOf<uint32_t>(weight, scales) + (at / 8 * 4 + Lane() % 4));
    } else {
      const uint16_t* block =
          PartOf<uint16_t>(weight, scales) + at / kBlockParts * (kScaleBytes / 2);
      bits_.halves = __ldg(block);
      if constexpr (kScaleBits > 0) bits_.scales = __ldg(block + 1 + at % kBlockParts);
    }
  }

  __device__ Part<Weights> Open(unsigned part) const {
    PartBits<Weights> bits = bits_;
    if constexpr (kSharesScales) {
      const auto word = [&](int i) -> uint64_t {
        return __shfl_sync(kAllLanes, bits_.halves, i, 4);
      };
      const uint64_t middle = word(2);
      bits.halves = word(0);
      bits.scales = (middle << 32 | word(1)) >> part % 8 * kScaleBits;
      bits.mins = (word(3) << 32 | middle) >> (16 + part % 8 * kScaleBits);
    }
    return Part<Weights>(bits);
  }

 private:
  PartBits<Weights> bits_;
};

// Calls function(Format()) and returns true if the format is one of these.
template <class Function>
bool WithPartFormat(WeightFormat format, Function function) {
  const auto call = [&]<class Weights>(WeightFormat own, Weights) {
    if (format == own) function(PartFormat<Weights>());
    return format == own;
  };
  return call(WeightFormat::kQ4_K, Q4KWeights()) || call(WeightFormat::kQ5_K, Q5KWeights()) ||
         call(WeightFormat::kQ6_K, Q6KWeights()) || call(WeightFormat::kQ8_0, Q80Weights());
}

inline bool IsPartFormat(WeightFormat format) {
  return WithPartFormat(format, [](auto) {});
}

}  // namespace sluice::cuda
