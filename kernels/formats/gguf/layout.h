// How GGUF's types lie in memory. A file interleaves each block's codes and scales, in an order of
// the type's own. Loading sorts them into planes of the same total size, in layouts that the types
// share. A piece is eight consecutive columns.
//
//   weight = scale * value + min
//
// Codes. The plane of elements has each code's low element_bits, and the plane of high bits has
// the rest. In a plane of b bits for a column, a 32-bit word holds 4 / b pieces, with column c of
// the j-th at bit 4 * c + b * j. So one shift and one mask make any piece a word of nibbles. The
// value is code - zero, or the code's entry in the type's kValues. Q8_0 has plain signed bytes.
//
// Code books. A type with a kBook has an index for each piece, or for each half of one. The
// elements are their low bytes. The high bits are a field for each piece: its sign_bits, and then
// the indices' further bits. With seven signs, the eighth makes their number even. The entries and
// the signs make the word of nibbles.
//
// Scales. A block has an FP16 d, and with has_min an FP16 m. Without scale_bits, the block is 32
// columns, and they are its scale and its min. Otherwise it is 256 columns, and fields of that many
// bits follow: one for each run of sub_cols, and with has_min a second one for each.
//
//   scale = d * (scale_step * field + scale_bias)        min = -(m * second field)
//
// Fields lie side by side, from the lowest bit up. Every product here is exact in FP32.
#pragma once

#include <array>
#include <cstring>

#include "kernels/formats/format.h"
#include "kernels/formats/gguf/code_books.h"

namespace sluice {

SLUICE_HOST_DEVICE constexpr FormatInfo GgufFormat(const char* name, int element_bits,
                                                   int high_bits, GgufInfo gguf) {
  const int cols = gguf.scale_bits > 0 ? 256 : 32;
  return {.name = name,
          .element_bits = element_bits,
          .block_cols = cols,
          .block_scale_bytes =
              (gguf.has_min ? 2 : 1) * (2 + cols / gguf.sub_cols * gguf.scale_bits / 8),
          .col_multiple = cols,
          .high_bits = high_bits,
          .gguf = gguf};
}

template <class Weights>
concept HasValues = requires { Weights::kValues; };
template <class Weights>
concept HasBook = requires { Weights::kBook; };

// Each type's file says how to read one of its blocks as a file has it. Scales(block) gives this.
struct FileScales {
  uint16_t d = 0;
  uint16_t m = 0;
  std::array<uint8_t, 16> scales{};
  std::array<uint8_t, 16> mins{};
};

// Codes(block, piece) gives eight codes as the bytes of a word, or with a book, this.
struct BookPiece {
  uint32_t signs;
  uint32_t first;
  uint32_t second = 0;
};

template <class Integer>
Integer IntegerAt(const uint8_t* place) {
  Integer integer;
  std::memcpy(&integer, place, sizeof(integer));
  return integer;
}

inline uint16_t HalfAt(const uint8_t* place) { return IntegerAt<uint16_t>(place); }

constexpr uint64_t kEachByte = 0x0101010101010101;

// `bits` from `shift` up, of each of eight bytes.
inline uint64_t BitsOfBytes(const uint8_t* bytes, int shift, int bits) {
  return IntegerAt<uint64_t>(bytes) >> shift & kEachByte * ((1 << bits) - 1);
}

// Bit i becomes byte i.
inline uint64_t BytesOfBits(uint8_t bits) {
  return ((bits * kEachByte & 0x8040201008040201) + 0x7F * kEachByte) >> 7 & kEachByte;
}

// Of runs of `run` bytes, whose low nibbles are so many columns and whose high ones are the next.
inline uint64_t NibblesOfRuns(const uint8_t* bytes, int run, int piece) {
  const int col = 8 * piece;
  return BitsOfBytes(bytes + col / (2 * run) * run + col % run, col / run % 2 * 4, 4);
}

// Likewise, of runs of 32 bytes with four pairs of bits each.
inline uint64_t PairsOfRuns(const uint8_t* bytes, int piece) {
  return BitsOfBytes(bytes + piece / 16 * 32 + piece % 4 * 8, piece / 4 % 4 * 2, 2);
}

// Likewise, of 32 bytes with eight single bits each.
inline uint64_t SinglesOfRun(const uint8_t* bytes, int piece) {
  return BitsOfBytes(bytes + piece % 4 * 8, piece / 4, 1);
}

// Of a block that starts with d, and has `count` scales as consecutive nibbles.
inline FileScales NibbleScales(const uint8_t* block, const uint8_t* nibbles, int count) {
  FileScales result{HalfAt(block)};
  for (int i = 0; i < count; ++i) result.scales[i] = nibbles[i / 2] >> i % 2 * 4 & 15;
  return result;
}

}  // namespace sluice
