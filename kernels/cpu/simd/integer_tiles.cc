// The products of bytes for many tokens, on AMX's tiles. They take the panels of
// integer_kernels.cc, and give the same bits. A step multiplies 16 rows by 16 tokens over the
// columns that share their scales. It is bound by applying those, which takes three or four vector
// instructions for each row, so the tiles work two steps ahead of that.
#include "kernels/cpu/simd/integer_input.h"
#include "kernels/cpu/simd/linear.h"

namespace sluice::amx_int8 {
namespace {

constexpr int kRows = TileKernels::kRows;
constexpr int kDepth = 256;
constexpr int kSubCols = 32;
// Of tiles of sums. The weights have the next two, and the input the last.
constexpr int kRing = 4;
static_assert(LinearBlock::kMaxRows % kRows == 0);

// The intrinsics take their tiles' numbers as text, and do not tell the compiler what they read.
template <int kSum>
[[gnu::always_inline]] inline void MultiplyTiles(const void* weights, size_t row_bytes,
                                                 const float* input) {
  asm volatile(
      "tilezero %%tmm%c0\n\t"
      "tileloadd (%3,%4), %%tmm%c1\n\t"
      "tileloadd (%5,%6), %%tmm%c2\n\t"
      "tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSum),
      "i"(kRing + kSum % 2), "i"(kRing + 2 + kSum % 2), "r"(weights), "r"(row_bytes), "r"(input),
      "r"(kPanelWidth * sizeof(float))
      : "memory");
}

template <int kSum>
[[gnu::always_inline]] inline void StoreTile(Words* to) {
  asm volatile("tilestored %%tmm%c0, (%1,%2)" ::"i"(kSum), "r"(to), "r"(sizeof(Words)) : "memory");
}

void ConfigureTiles() {
  // NOLINTBEGIN(modernize-avoid-c-arrays)
  alignas(kCacheLine) struct {
    uint8_t palette[16] = {1};
    uint16_t bytes[16] = {64, 64, 64, 64, 0, 0, 64, 64};
    uint8_t rows[16] = {kRows, kRows, kRows, kRows, kRows, kRows};
  } shapes;
  // NOLINTEND(modernize-avoid-c-arrays)
  shapes.bytes[4] = shapes.bytes[5] = kSubCols;
  shapes.rows[6] = shapes.rows[7] = kSubCols / 4;
  asm volatile("ldtilecfg %0" ::"m"(shapes));
}

void ReleaseTiles() { asm volatile("tilerelease"); }

// By piece, with the two words of each side by side, as a panel has its rows.
struct alignas(kCacheLine) TileRow {
  std::array<uint32_t, kDepth / 4> words;
  std::array<float, kDepth / 8> scales;
  std::array<float, kDepth / 8> mins;
};

template <class Row>
void UnpackRow(const Record& record, int row, size_t col, int depth, TileRow& __restrict to) {
  const Row weights(record, row);
  const Ints interleaved = LaneIndices() / 2 + LaneIndices() % 2 * kLanes;
#pragma GCC unroll 2
  for (int i = 0; i < kDepth; i += kGroupCols) {
    if (Row::kStepCols < kDepth && i == depth) break;
    const int offset = i % Row::kStepCols;
    const size_t step = col + (i - offset);
    if (offset == 0) weights.PrefetchAfter(step);
    const Codes codes = weights.Unpack(step, offset);
    for (int half = 0; half < 2; ++half) {
      Store(&to.words[i / 4 + half * kLanes],
            reinterpret_cast<Words>(_mm512_permutex2var_epi32(
                reinterpret_cast<__m512i>(codes.first),
                reinterpret_cast<__m512i>(interleaved + half * kLanes / 2),
                reinterpret_cast<__m512i>(codes.second))));
    }
    Store(&to.scales[i / 8], weights.Scales(step, offset, kLanes));
    if constexpr (Row::kTraits.has_min) Store(&to.mins[i / 8], weights.Mins(step, offset, kLanes));
  }
}

// Up to kDepth columns of a block's tokens, and of kRows rows.
struct Strip {
  // Of so many times 16 tokens on.
  const float* RunAt(size_t lanes, size_t col) const {
    return panels + lanes / 2 * kPanelWidth * cols + lanes % 2 * kLanes +
           col / 32 * kPanelRows * kPanelWidth;
  }
  float* SumsAt(size_t lanes) const {
    return sums + lanes / 2 * kPanelWidth * kSumsStride + lanes % 2 * kLanes;
  }

  const TileRow* rows;
  const float* panels;
  size_t cols;  // Of the whole input.
  size_t depth;
  size_t vectors;  // Of tokens.
  bool first;
  float* sums;
};

// totals[row] += the step's products, with both scales.
template <bool kHasMin>
[[gnu::always_inline]] inline void AddScaled(const TileRow* rows, const float* run, size_t col,
                                             const Words* products,
                                             std::array<Floats, kRows>& totals) {
  const Floats scales = Load(run + kPanelScales * kPanelWidth);
  const Floats bases = Load(run + kPanelBases * kPanelWidth);
  const Floats corrections = Load(run + kPanelCorrections * kPanelWidth);
#pragma GCC unroll 16
  for (int r = 0; r < kRows; ++r) {
    const Words based = products[r] + reinterpret_cast<Words>(corrections);
    const Floats scaled = kHasMin ? ToFloats(products[r]) * scales
                                  : MultiplyAdd(reinterpret_cast<Floats>(based), scales, bases);
    totals[r] = MultiplyAdd(scaled, Broadcast(rows[r].scales[col / 8]), totals[r]);
    if constexpr (kHasMin)
      totals[r] = MultiplyAdd(corrections, Broadcast(rows[r].mins[col / 8]), totals[r]);
  }
}

template <bool kHasMin>
void AddStrip(const Strip strip) {
  std::array<std::array<Words, kRows>, kRing> products;
  // A column past the depth is one of the next tokens'. After the last, its product is not used.
  const auto start = [&]<int kSum>(size_t lanes, size_t col) SLUICE_INLINE {
    if (col >= strip.depth) {
      col -= strip.depth;
      lanes = std::min(lanes + 1, strip.vectors - 1);
    }
    MultiplyTiles<kSum>(&strip.rows->words[col / 4], sizeof(TileRow), strip.RunAt(lanes, col));
  };
  start.template operator()<0>(0, 0);
  start.template operator()<1>(0, kSubCols);
  StoreTile<0>(products[0].data());
  for (size_t lanes = 0; lanes < strip.vectors; ++lanes) {
    std::array<Floats, kRows> totals;
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r)
      totals[r] = strip.first ? Floats{} : Load(strip.SumsAt(lanes) + r * kPanelWidth);
    const auto step = [&]<int kSum>(size_t first_col) SLUICE_INLINE {
      const size_t col = first_col + kSum * kSubCols;
      start.template operator()<(kSum + 2) % kRing>(lanes, col + 2 * kSubCols);
      StoreTile<(kSum + 1) % kRing>(products[(kSum + 1) % kRing].data());
#pragma GCC unroll 12
      for (int row = 0; row < kPanelRows; ++row)
        __builtin_prefetch(strip.RunAt(lanes + 1, col) + row * kPanelWidth);
      AddScaled<kHasMin>(strip.rows, strip.RunAt(lanes, col), col, products[kSum].data(), totals);
    };
#pragma GCC unroll 1
    for (size_t col = 0; col < strip.depth; col += kRing * kSubCols) {
      step.template operator()<0>(col);
      step.template operator()<1>(col);
      step.template operator()<2>(col);
      step.template operator()<3>(col);
    }
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) Store(strip.SumsAt(lanes) + r * kPanelWidth, totals[r]);
  }
}

void SumPanels(const Weight& weight, const LinearBlock& block, int offset, float* sums) {
  decltype(&UnpackRow<CodeRow<Q80Weights>>) unpack = nullptr;
  decltype(&AddStrip<false>) add = nullptr;
  WithCodeRow(weight.format, [&]<class Row>(Row) {
    unpack = UnpackRow<Row>;
    add = AddStrip<Row::kTraits.has_min>;
  });
  ConfigureTiles();
  const Record record(weight);
  std::array<TileRow, kRows> rows;
  for (int col = 0; col < weight.cols; col += kDepth) {
    const int depth = std::min(kDepth, weight.cols - col);
    for (int row = 0; row < block.rows; row += kRows) {
      for (int r = 0; r < kRows; ++r)
        unpack(record, offset + block.first_row + std::min(row + r, block.rows - 1), col, depth,
               rows[r]);
      add({.rows = rows.data(),
           .panels =
               block.input + block.first_token * record.cols + col / 32 * kPanelRows * kPanelWidth,
           .cols = record.cols,
           .depth = static_cast<size_t>(depth),
           .vectors = static_cast<size_t>(block.tokens + kLanes - 1) / kLanes,
           .first = col == 0,
           .sums = sums + row * kPanelWidth});
    }
  }
  ReleaseTiles();
}

}  // namespace

// VNNI is faster for fewer tokens than fill a tile, and where only 16 columns share a scale.
void MultiplyPanels(const LinearOp& op, const LinearBlock& block) {
  int sub_cols = 0;
  WithCodeRow(op.weight.format, [&]<class Row>(Row) { sub_cols = Row::kTraits.sub_cols; });
  if (op.weight.cols % kGroupCols != 0 || block.tokens < kLanes || sub_cols != kSubCols)
    return avx512_vnni::kIntegerProducts.multiply_panels(op, block);
  MultiplyPanelsBy(SumPanels, op, block);
}

}  // namespace sluice::amx_int8
