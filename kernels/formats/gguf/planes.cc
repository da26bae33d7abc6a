#include "kernels/formats/gguf/planes.h"

#include <bit>
#include <vector>

namespace sluice {
namespace {

// A file's block is the scale and 32 nibbles. GGUF has no negative zero.
struct Mxfp4Blocks : Mxfp4Weights {
  static uint64_t Codes(const uint8_t* block, int piece) {
    const uint64_t codes = NibblesOfRuns(block + 1, 16, piece);
    return codes & (((codes & 7 * kEachByte) + 7 * kEachByte) | 7 * kEachByte);
  }
};

// Appends fields that together fill whole bytes.
class FieldWriter {
 public:
  explicit FieldWriter(uint8_t* out) : out_(out) {}

  void Put(uint32_t field, int bits) {
    pending_ |= uint64_t{field} << count_;
    for (count_ += bits; count_ >= 8; count_ -= 8, pending_ >>= 8)
      *out_++ = static_cast<uint8_t>(pending_);
  }

 private:
  uint8_t* out_;
  uint64_t pending_ = 0;
  int count_ = 0;
};

// It may read up to three bytes past the field.
uint32_t FieldAt(const uint8_t* fields, size_t index, int bits) {
  return IntegerAt<uint32_t>(fields + index * bits / 8) >> index * bits % 8 & ((1U << bits) - 1);
}

uint32_t NibblesOfBytes(uint64_t bytes) {
  bytes = (bytes | bytes >> 4) & 0x00FF00FF00FF00FF;
  bytes = (bytes | bytes >> 8) & 0x0000FFFF0000FFFF;
  return static_cast<uint32_t>(bytes | bytes >> 16);
}

// A block's part of the plane that has kBits of each code, from kShift up.
template <class Weights, int kShift, int kBits>
void WriteCodes(const uint8_t* block, uint8_t* out) {
  constexpr int kPiecesInWord = 4 / kBits;
  for (int first = 0; first < Weights::Info().block_cols / 8; first += kPiecesInWord) {
    uint32_t word = 0;
    for (int j = 0; j < kPiecesInWord; ++j) {
      const uint64_t codes = Weights::Codes(block, first + j) >> kShift;
      word |= NibblesOfBytes(codes & kEachByte * ((1 << kBits) - 1)) << kBits * j;
    }
    std::memcpy(out + first * kBits, &word, sizeof(word));
  }
}

// A piece's nibbles in such a plane.
uint32_t ReadCodes(const uint8_t* row, int piece, int bits) {
  const int pieces_in_word = 4 / bits;
  return IntegerAt<uint32_t>(row + piece / pieces_in_word * 4) >> piece % pieces_in_word * bits &
         0x11111111U * ((1 << bits) - 1);
}

// Of an index into the book, beyond its low byte.
constexpr int FurtherIndexBits(const FormatInfo& info) {
  return (info.high_bits - info.gguf.sign_bits) / info.element_bits;
}

template <class Weights>
void WriteElements(const uint8_t* block, uint8_t* out) {
  constexpr FormatInfo kInfo = Weights::Info();
  if constexpr (HasBook<Weights>) {
    for (int piece = 0; piece < kInfo.block_cols / 8; ++piece) {
      const BookPiece codes = Weights::Codes(block, piece);
      *out++ = static_cast<uint8_t>(codes.first);
      if (kInfo.element_bits == 2) *out++ = static_cast<uint8_t>(codes.second);
    }
  } else if constexpr (kInfo.element_bits == 8) {
    for (int piece = 0; piece < kInfo.block_cols / 8; ++piece) {
      const uint64_t codes = Weights::Codes(block, piece);
      std::memcpy(out + piece * sizeof(codes), &codes, sizeof(codes));
    }
  } else {
    WriteCodes<Weights, 0, kInfo.element_bits>(block, out);
  }
}

template <class Weights>
void WriteHighBits(const uint8_t* block, uint8_t* out) {
  constexpr FormatInfo kInfo = Weights::Info();
  if constexpr (HasBook<Weights>) {
    FieldWriter writer(out);
    for (int piece = 0; piece < kInfo.block_cols / 8; ++piece) {
      const BookPiece codes = Weights::Codes(block, piece);
      const uint32_t further = codes.first >> 8 | codes.second >> 8 << FurtherIndexBits(kInfo);
      writer.Put(codes.signs | further << kInfo.gguf.sign_bits, kInfo.high_bits);
    }
  } else if constexpr (kInfo.high_bits > 0) {
    WriteCodes<Weights, kInfo.element_bits, kInfo.high_bits / 8>(block, out);
  }
}

template <class Weights>
void WriteScales(const uint8_t* block, uint8_t* out) {
  if constexpr (std::is_same_v<Weights, Mxfp4Blocks>) {
    *out = *block;
  } else {
    constexpr GgufInfo kGguf = Weights::Info().gguf;
    constexpr int kRuns = Weights::Info().block_cols / kGguf.sub_cols;
    const FileScales scales = Weights::Scales(block);
    FieldWriter writer(out);
    writer.Put(scales.d, 16);
    if (kGguf.has_min) writer.Put(scales.m, 16);
    for (int i = 0; i < kRuns; ++i) writer.Put(scales.scales[i], kGguf.scale_bits);
    for (int i = 0; kGguf.has_min && i < kRuns; ++i) writer.Put(scales.mins[i], kGguf.scale_bits);
  }
}

size_t PlaneBytes(const FormatInfo& info, Plane plane) {
  if (plane == Plane::kBlockScales) return info.block_scale_bytes;
  return info.block_cols / 8 *
         (plane == Plane::kElements ? 8 * info.element_bits : info.high_bits) / 8;
}

using BlockWriter = void (*)(const uint8_t* block, uint8_t* out);

template <class Weights>
BlockWriter WriterOf(Plane plane) {
  if (plane == Plane::kElements) return WriteElements<Weights>;
  return plane == Plane::kBlockScales ? WriteScales<Weights> : WriteHighBits<Weights>;
}

template <class Weights>
uint32_t LookUpPiece(const uint8_t* elements, const uint8_t* high_bits, int piece) {
  constexpr FormatInfo kInfo = Weights::Info();
  constexpr int kFurther = FurtherIndexBits(kInfo);
  const uint32_t field = FieldAt(high_bits, piece, kInfo.high_bits);
  uint32_t signs = field & ((1 << kInfo.gguf.sign_bits) - 1);
  if (kInfo.gguf.sign_bits == 7) signs |= std::popcount(signs) % 2 << 7;
  uint32_t nibbles = NibblesOfBytes(BytesOfBits(signs)) << 3;
  for (int i = 0; i < kInfo.element_bits; ++i) {
    const uint32_t further = field >> (kInfo.gguf.sign_bits + i * kFurther) & ((1 << kFurther) - 1);
    nibbles |= Weights::kBook[elements[piece * kInfo.element_bits + i] | further << 8] << 16 * i;
  }
  return nibbles;
}

template <class Weights>
std::array<int, 8> ValuesOfPiece(const uint8_t* elements, const uint8_t* high_bits, int piece) {
  constexpr FormatInfo kInfo = Weights::Info();
  uint32_t low = 0;
  uint32_t high = 0;
  if constexpr (HasBook<Weights>) {
    low = LookUpPiece<Weights>(elements, high_bits, piece);
  } else if constexpr (kInfo.element_bits < 8) {
    low = ReadCodes(elements, piece, kInfo.element_bits);
    if constexpr (kInfo.high_bits > 0) high = ReadCodes(high_bits, piece, kInfo.high_bits / 8);
  }
  std::array<int, 8> values{};
  for (int c = 0; c < 8; ++c) {
    const auto code =
        static_cast<int>((low >> 4 * c & 15) | (high >> 4 * c & 15) << kInfo.element_bits);
    if constexpr (HasValues<Weights>) {
      values[c] = int{Weights::kValues[code]};
    } else if constexpr (kInfo.element_bits == 8) {
      values[c] = (elements[8 * piece + c] ^ 0x80) - 0x80;
    } else {
      values[c] = code - kInfo.gguf.zero;
    }
  }
  return values;
}

struct ScaleAndMin {
  float scale;
  float min;
};

ScaleAndMin ScalesOfRun(const FormatInfo& info, const uint8_t* scales, int col) {
  const GgufInfo& gguf = info.gguf;
  const uint8_t* block = scales + col / info.block_cols * info.block_scale_bytes;
  const float d = F16ToFloat(HalfAt(block));
  const float m = gguf.has_min ? F16ToFloat(HalfAt(block + 2)) : 0;
  if (gguf.scale_bits == 0) return {d, m};
  const auto field = [&](int first) {
    const int run = col % info.block_cols / gguf.sub_cols;
    return static_cast<float>(
        FieldAt(block + (gguf.has_min ? 4 : 2), first + run, gguf.scale_bits));
  };
  return {d * (gguf.scale_step * field(0) + gguf.scale_bias),
          gguf.has_min ? -(m * field(info.block_cols / gguf.sub_cols)) : 0};
}

template <class Weights>
void DecodePlanes(const Weight& weight, size_t row, float* out) {
  constexpr FormatInfo kInfo = Weights::Info();
  const auto* record = static_cast<const uint8_t*>(weight.data);
  const uint8_t* elements = record + row * RowBytes(weight);
  const uint8_t* high_bits = record + HighBitsOffset(weight) + row * HighRowBytes(weight);
  const uint8_t* scales =
      record + BlockScalesOffset(weight) + row * BlocksPerRow(weight) * kInfo.block_scale_bytes;
  for (int run = 0; run < weight.cols; run += kInfo.gguf.sub_cols) {
    const auto [scale, min] = ScalesOfRun(kInfo, scales, run);
    for (int col = run; col < run + kInfo.gguf.sub_cols; col += 8) {
      for (const int value : ValuesOfPiece<Weights>(elements, high_bits, col / 8)) {
        const float product = scale * static_cast<float>(value);
        *out++ = kInfo.gguf.has_min ? product + min : product;  // Adding 0 would change a -0.
      }
    }
  }
}

}  // namespace

size_t FileBlockBytes(WeightFormat format) {
  const FormatInfo info = InfoOf(format);
  return PlaneBytes(info, Plane::kElements) + PlaneBytes(info, Plane::kBlockScales) +
         PlaneBytes(info, Plane::kHighBits);
}

void RepackBlocks(WeightFormat format, Plane plane, std::span<const std::byte> blocks,
                  std::byte* out) {
  const BlockWriter write = VisitFormat(format, [&]<class Weights>(Weights) {
    return WriterOf<std::conditional_t<Weights::Info().gguf.type != 0, Weights, Mxfp4Blocks>>(
        plane);
  });
  const size_t block_bytes = FileBlockBytes(format);
  const size_t plane_bytes = PlaneBytes(InfoOf(format), plane);
  for (size_t at = 0; at < blocks.size(); at += block_bytes, out += plane_bytes)
    write(reinterpret_cast<const uint8_t*>(&blocks[at]), reinterpret_cast<uint8_t*>(out));
}

void DecodeBlocks(WeightFormat format, std::span<const std::byte> blocks, float* out) {
  const auto count = static_cast<int>(blocks.size() / FileBlockBytes(format));
  const Weight row{.format = format, .rows = 1, .cols = count * InfoOf(format).block_cols};
  std::vector<std::byte> record(WeightBytes(row));
  RepackBlocks(format, Plane::kElements, blocks, record.data());
  RepackBlocks(format, Plane::kBlockScales, blocks, record.data() + BlockScalesOffset(row));
  RepackBlocks(format, Plane::kHighBits, blocks, record.data() + HighBitsOffset(row));
  DecodeRow(row.At(record.data()), 0, out);
}

void DecodeGgufRow(const Weight& weight, int row, float* out) {
  VisitFormat(weight.format, [&]<class Weights>(Weights) {
    if constexpr (Weights::Info().gguf.type != 0) DecodePlanes<Weights>(weight, row, out);
  });
}

}  // namespace sluice
