// Rows of a weight unpacked to BF16, which holds each of them exactly, a strip at a time.
#pragma once

#include "kernels/cpu/simd/linear.h"

namespace sluice::SLUICE_SIMD {

constexpr int kRows = TileKernels::kRows;
constexpr int kTokens = TileKernels::kTokens;
constexpr int kTileCols = 32;
// Each of AMX's four tiles of sums takes one block of FP8's scales.
constexpr int kStripCols = 4 * kFp8BlockSize;
constexpr int kBlockTiles = kFp8BlockSize / kTileCols;

using Pairs = HalvesPair;  // 32 BF16 numbers.

inline __m512i AsBits(Pairs pairs) { return reinterpret_cast<__m512i>(pairs); }
inline Pairs Lookup(Pairs indices, Pairs table) {
  return reinterpret_cast<Pairs>(_mm512_permutexvar_epi16(AsBits(indices), AsBits(table)));
}

// Writes the pieces of 32 columns of one row of a strip.
struct StripRow {
  void Put(int col, Pairs piece) const { first[col / kTileCols * kRows] = piece; }

  Pairs* first;
};

// As 256 times their values. That bias of the exponent needs no carry, and is wrong only for
// subnormals, which are rare.
inline void UnpackFp8(const uint8_t* from, int cols, StripRow to) {
  const Pairs excess = {0x4000,          0x4010 - 0x3F00, 0x4020 - 0x3F80, 0x4030 - 0x3FC0,
                        0x4040 - 0x4000, 0x4050 - 0x4020, 0x4060 - 0x4040, 0x4070 - 0x4060};
  for (int col = 0; col < cols; col += 2 * kTileCols) {
    const bool has_subnormals =
        _mm512_testn_epi8_mask(_mm512_loadu_si512(from + col), _mm512_set1_epi8(0x78)) != 0;
    for (const int at : {col, col + kTileCols}) {
      const Pairs bytes = SignExtendTwoVectors(from + at);
      Pairs piece = (bytes << 4 & 0x87F0) | 0x4000;
      if (has_subnormals) [[unlikely]]
        piece -= (bytes & 0x78) == 0 ? Lookup(bytes, excess) : Pairs{};
      to.Put(at, piece);
    }
  }
}

// For each byte of a block's scale, the BF16 products with the 16 numbers of E2M1.
class Fp4Tables {
 public:
  explicit Fp4Tables(WeightFormat format) {
    const Floats values = Nibble(reinterpret_cast<Words>(LaneIndices()), 0);
    for (uint32_t byte = 0; byte < 256; ++byte) {
      const auto code = static_cast<uint8_t>(byte);
      const float scale = format == WeightFormat::kMxfp4
                              ? reinterpret_cast<Floats>(Words{} + (byte << 23))[0]
                              : E4M3::Decode(&code, 1)[0];
      tables_[byte] = Bf16::Encode(values * scale);
    }
  }

  // `shift` takes a column to its block.
  void Unpack(const uint8_t* from, const uint8_t* scales, int shift, int cols, StripRow to) const {
    const Words second_table = reinterpret_cast<Words>(LaneIndices() >= 8) & 0x00100010;
    for (int col = 0; col < cols; col += kTileCols) {
      const auto bytes = reinterpret_cast<Words>(_mm512_maskz_cvtepu8_epi32(
          0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + col / 2))));
      const Words indices = ((bytes | bytes << 12) & 0x000F000F) | second_table;
      const __m512i table = _mm512_maskz_inserti64x4(
          0xFF, _mm512_castsi256_si512(reinterpret_cast<__m256i>(tables_[scales[col >> shift]])),
          reinterpret_cast<__m256i>(tables_[scales[(col + 16) >> shift]]), 1);
      to.Put(col, Lookup(reinterpret_cast<Pairs>(indices), reinterpret_cast<Pairs>(table)));
    }
  }

 private:
  Halves tables_[256];  // NOLINT(modernize-avoid-c-arrays): std::array's code would be shared.
};

// 16 rows by up to kStripCols columns, as tiles.
class Strip {
 public:
  explicit Strip(const Weight& weight)
      : format_(weight.format),
        record_(weight),
        row_bytes_(RowBytes(weight)),
        scale_bytes_(BlockScaleBytes(weight) / weight.rows) {}

  // It also asks for as much of the next 16 rows, which lie together.
  void Unpack(int first_row, int col, int cols) {
    cols_ = cols;
    const size_t start = col * row_bytes_ / record_.cols;
    const size_t bytes = cols * row_bytes_ / record_.cols;
    const size_t scales_start = col * scale_bytes_ / record_.cols;
    for (int i = 0; i < kRows; ++i) {
      const size_t row = first_row + i;
      const size_t ahead = (first_row + kRows) * row_bytes_ + kRows * start + i * bytes;
      for (size_t byte = 0; byte < bytes; byte += kCacheLine)
        Prefetch(record_.elements, ahead + byte);
      Prefetch(record_.block_scales, (row + kRows) * scale_bytes_ + scales_start);
      UnpackRow(record_.elements + row * row_bytes_ + start,
                record_.block_scales + row * scale_bytes_ + scales_start, {&tiles_[0][i]});
      for (int block = 0; block * kFp8BlockSize < cols; ++block)
        scales_[block][i] = ScaleOf(row, col / kFp8BlockSize + block);
    }
  }

  int cols() const { return cols_; }
  // Its rows' pieces of kTileCols columns.
  const Pairs* tile(int index) const { return tiles_[index]; }
  // What the sum of a row over kFp8BlockSize columns must be multiplied by.
  float scale(int block, int row) const { return scales_[block][row]; }
  bool has_block_scales() const { return format_ == WeightFormat::kFp8Block; }

 private:
  void UnpackRow(const uint8_t* elements, const uint8_t* scales, StripRow to) const {
    if (format_ == WeightFormat::kNvfp4) {
      static const Fp4Tables tables(WeightFormat::kNvfp4);
      tables.Unpack(elements, scales, __builtin_ctz(kNvfp4BlockSize), cols_, to);
    } else if (format_ == WeightFormat::kMxfp4) {
      static const Fp4Tables tables(WeightFormat::kMxfp4);
      tables.Unpack(elements, scales, __builtin_ctz(kMxfp4BlockSize), cols_, to);
    } else if (format_ == WeightFormat::kBF16) {
      for (int col = 0; col < cols_; col += kTileCols) to.Put(col, Load<Pairs>(elements + 2 * col));
    } else {
      UnpackFp8(elements, cols_, to);
    }
  }

  float ScaleOf(size_t row, size_t block) const {
    if (format_ == WeightFormat::kFp8Block) {
      const auto* scales = reinterpret_cast<const float*>(record_.block_scales);
      return scales[row / kFp8BlockSize * record_.blocks_per_row + block] / 256;
    }
    if (format_ == WeightFormat::kFp8) return record_.row_scales[row] / 256;
    return format_ == WeightFormat::kNvfp4 ? record_.row_scales[row] : 1;
  }

  WeightFormat format_;
  Record record_;
  size_t row_bytes_;
  size_t scale_bytes_;  // Of a row.
  int cols_ = 0;
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  Pairs tiles_[kStripCols / kTileCols][kRows];
  float scales_[kStripCols / kFp8BlockSize][kRows];
  // NOLINTEND(modernize-avoid-c-arrays)
};

// Computes a block. sum_rows(weight, block, offset, sums) writes sums[token][kSumsStride], for the
// weight's rows from `offset`.
template <class SumRows>
void MultiplyStrips(const SumRows& sum_rows, const LinearOp& op, const LinearBlock& block) {
  BlockSums sums;
  BlockSums second_half;
  sum_rows(op.weight, block, 0, sums.data());
  if (op.result == LinearOp::Result::kGated)
    sum_rows(op.weight, block, op.output.cols, second_half.data());
  FinishBlock(op, block, sums.data(), second_half.data());
}

inline bool Takes(const Weight& weight) {
  if (weight.int8_input) return false;  // A lone token would be rounded otherwise than several.
  for (const WeightFormat format :
       {WeightFormat::kBF16, WeightFormat::kFp8, WeightFormat::kFp8Block, WeightFormat::kNvfp4,
        WeightFormat::kMxfp4}) {
    if (weight.format == format)
      return weight.cols % kFp8BlockSize == 0 && weight.rows % (2 * kRows) == 0;
  }
  return false;
}

}  // namespace sluice::SLUICE_SIMD
