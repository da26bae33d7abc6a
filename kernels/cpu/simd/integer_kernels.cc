// A linear layer as dot products of bytes. Compiled for AVX2 and for AVX-512 with VNNI.
#include "kernels/cpu/simd/integer_input.h"
#include "kernels/cpu/simd/linear.h"

namespace sluice::SLUICE_SIMD {
namespace {

// One row of each part times kTokens rows of input, as four streams. Bound by reading the weights.
template <class Row, int kTokens, int kBits>
void StreamCodes(const Record& record, int row, int step, int last_row, const float* input,
                 float* sums, int part_stride) {
  using Dots = ByteDots<ChainOf(Row::kTraits), 2>;
  constexpr bool kHasMin = Row::kTraits.has_min;
  const size_t cols = record.cols;
  std::array<Row, kDotRows> rows;
  for (int r = 0; r < kDotRows; ++r) rows[r] = Row(record, std::min(row + r * step, last_row));
  std::array<std::array<Floats, kDotRows>, kTokens> totals{};
  const auto add_group = [&](int r, size_t col, int offset, int lanes) SLUICE_INLINE {
    const Codes codes = UnpackForDots(rows[r], col, offset);
    const Floats scales = rows[r].Scales(col, offset, lanes);
#pragma GCC unroll 4
    for (int t = 0; t < kTokens; ++t) {
      const float* group = input + t * cols + GroupAt<kBits>(col) + GroupAt<kBits>(offset);
      const auto part = [&](int kind) SLUICE_INLINE { return Load(group + kind * lanes, lanes); };
      const auto dot = [&](Words start, int first_part) SLUICE_INLINE {
        Dots dots{start};
        dots.Add(0, codes.first, reinterpret_cast<Words>(part(first_part)));
        dots.Add(1, codes.second, reinterpret_cast<Words>(part(first_part + 1)));
        return dots.total;
      };
      Words sum = kHasMin ? Words{} : reinterpret_cast<Words>(part(kCorrections));
      sum = kBits == 8 ? dot(sum, kFirstBytes)
                       : dot(sum, kFirstLowBytes) + (dot(Words{}, kFirstBytes) << 8);
      Floats& total = totals[t][r];
      total = MultiplyAdd(ToFloats(sum), scales * part(kInputScales), total);
      if constexpr (kHasMin)
        total = MultiplyAdd(rows[r].Mins(col, offset, lanes), part(kCorrections), total);
    }
  };
  const auto add_step = [&](int r, size_t col) SLUICE_INLINE {
    rows[r].PrefetchAfter(col);
#pragma GCC unroll 4
    for (int offset = 0; offset < Row::kStepCols; offset += kGroupCols)
      add_group(r, col, offset, kLanes);
  };
  size_t col = 0;
  for (; col + Row::kStepCols <= cols; col += Row::kStepCols) {
    if constexpr (kTokens == 1) {
#pragma GCC unroll 4
      for (int r = 0; r < kDotRows; ++r) add_step(r, col);
    } else {
#pragma GCC unroll 1
      for (int r = 0; r < kDotRows; ++r) add_step(r, col);
    }
  }
  if (Row::kStepCols == kGroupCols && col < cols) {
#pragma GCC unroll 4
    for (int r = 0; r < kDotRows; ++r)
      add_group(r, col, 0, kLanes == 8 ? 4 : static_cast<int>(cols - col) / 8);
  }
  for (int t = 0; t < kTokens; ++t) {
    const Quad products = SumEach(totals[t]);
    for (int r = 0; r < kDotRows; ++r) sums[t * kSumsStride + r * part_stride] = products[r];
  }
}

template <int kBits>
void MultiplyCodeRows(const LinearOp& op, const LinearBlock& block) {
  constexpr int kMany = kBits == 8 ? 3 : 2;
  decltype(&StreamCodes<CodeRow<Q80Weights>, 1, kBits>) one = nullptr;
  decltype(one) many = nullptr;
  WithCodeRow(op.weight.format, [&]<class Row>(Row) {
    one = StreamCodes<Row, 1, kBits>;
    many = StreamCodes<Row, kMany, kBits>;
  });
  const Record record(op.weight);
  MultiplyParts(op, block, [&](int offset, float* sums) {
    for (int i = 0; i < block.rows; ++i) {
      for (int token = 0; token < block.tokens;) {
        // Two that are left over take the one before them again.
        if (kMany == 3 && token > 0 && token + 2 == block.tokens) --token;
        const bool are_many = token + kMany <= block.tokens;
        (are_many ? many : one)(record, offset + block.first_row + i, RowsPerPart(op),
                                op.weight.rows - 1,
                                block.input + (block.first_token + token) * record.cols,
                                sums + token * kSumsStride + i, block.tokens * kSumsStride);
        token += are_many ? kMany : 1;
      }
    }
  });
}

// Columns taken at a time: a block's unpacked weights and one panel then stay in L1.
constexpr int kCodeDepth = 256;
// Integer sums and their totals fill three quarters of the registers.
constexpr int kCodeTileRows = kRegisters == 32 ? 6 : 3;
static_assert(LinearBlock::kMaxRows % kCodeTileRows == 0);

// By piece.
struct alignas(kCacheLine) UnpackedRow {
  std::array<std::array<uint32_t, kCodeDepth / 8>, 2> words;
  std::array<float, kCodeDepth / 8> scales;
  std::array<float, kCodeDepth / 8> mins;
};

template <class Row>
void UnpackRow(const Record& record, int row, size_t col, int depth, UnpackedRow& __restrict to) {
  const Row weights(record, row);
  const auto unpack = [&](int i, int lanes) SLUICE_INLINE {
    const int offset = i % Row::kStepCols;
    const size_t step = col + (i - offset);
    const Codes codes = UnpackForDots(weights, step, offset);
    Store(&to.words[0][i / 8], codes.first);
    Store(&to.words[1][i / 8], codes.second);
    Store(&to.scales[i / 8], weights.Scales(step, offset, lanes));
    if constexpr (Row::kTraits.has_min) Store(&to.mins[i / 8], weights.Mins(step, offset, lanes));
  };
  if constexpr (Row::kStepCols == kCodeDepth) {
#pragma GCC unroll 4
    for (int i = 0; i < kCodeDepth; i += kGroupCols) unpack(i, kLanes);
  } else {
    ForEachGroup(depth, unpack);
  }
}

// Adds kCodeTileRows rows times the first kVectors of a panel to sums[row][kPanelWidth]. Tokens lie
// along the lanes, and four weights at a time are broadcast. Bound by the dot products: for each
// eight of them, two more instructions apply both scales.
template <int kChain, int kSubCols, bool kHasMin, int kVectors>
void AddCodeTile(const UnpackedRow* rows, const float* panel, int depth, bool first, float* sums) {
  constexpr int kSteps = kSubCols / 4;
  constexpr int kCells = kCodeTileRows * kVectors;
  const auto place = [](int cell) {
    return cell / kVectors * kPanelWidth + cell % kVectors * kLanes;
  };
  std::array<Floats, kCells> totals;
#pragma GCC unroll 12
  for (int cell = 0; cell < kCells; ++cell)
    totals[cell] = first ? Floats{} : Load(sums + place(cell));
#pragma GCC unroll 1
  for (unsigned piece = 0; piece < depth / 8U; piece += kSubCols / 8) {
    const float* run = panel + piece / 4 * kPanelRows * kPanelWidth;
    const unsigned sub = piece * 8 % 32 / kSubCols;
    const auto row_of = [&](unsigned row, int cell) SLUICE_INLINE {
      return Load(run + row * kPanelWidth + cell % kVectors * kLanes);
    };
    std::array<ByteDots<kChain, kSteps>, kCells> dots;
#pragma GCC unroll 12
    for (int cell = 0; cell < kCells; ++cell) {
      dots[cell].total = reinterpret_cast<Words>(kHasMin ? Broadcast(kIntegerBase)
                                                         : row_of(kPanelCorrections + sub, cell));
    }
#pragma GCC unroll 8
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (int cell = 0; cell < kCells; ++cell) {
        const uint32_t* words = rows[cell / kVectors].words[step % 2].data() + piece;
        dots[cell].Add(step, words[step / 2] + Words{},
                       reinterpret_cast<Words>(row_of(kPanelBytes + sub * kSteps + step, cell)));
      }
    }
#pragma GCC unroll 12
    for (int cell = 0; cell < kCells; ++cell) {
      const UnpackedRow& row = rows[cell / kVectors];
      const Floats scaled = MultiplyAdd(reinterpret_cast<Floats>(dots[cell].total),
                                        row_of(kPanelScales, cell), row_of(kPanelBases, cell));
      totals[cell] = MultiplyAdd(scaled, Broadcast(row.scales[piece]), totals[cell]);
      if constexpr (kHasMin)
        totals[cell] = MultiplyAdd(row_of(kPanelCorrections + sub, cell),
                                   Broadcast(row.mins[piece]), totals[cell]);
    }
  }
#pragma GCC unroll 12
  for (int cell = 0; cell < kCells; ++cell) Store(sums + place(cell), totals[cell]);
}

// One of a weight's planes, for asking for what will be unpacked next.
struct PlaneAhead {
  PlaneAhead(const uint8_t* start, size_t row_bytes, size_t cols)
      : start(start), row_bytes(row_bytes), depth_bytes(row_bytes * kCodeDepth / cols) {}

  [[gnu::always_inline]] void PrefetchTile(size_t first_row, size_t col) const {
    for (size_t i = 0; i < depth_bytes; i += kCacheLine) {
      for (int r = 0; r < kCodeTileRows; ++r)
        Prefetch(start, (first_row + r) * row_bytes + col / kCodeDepth * depth_bytes + i);
    }
  }

  const uint8_t* start;
  size_t row_bytes;
  size_t depth_bytes;
};

void SumCodePanels(const Weight& weight, const LinearBlock& block, int offset, float* sums) {
  decltype(&UnpackRow<CodeRow<Q80Weights>>) unpack = nullptr;
  decltype(&AddCodeTile<1, 32, false, 1>) add_half = nullptr;
  decltype(add_half) add_whole = nullptr;
  WithCodeRow(weight.format, [&]<class Row>(Row) {
    constexpr CodeTraits kTraits = Row::kTraits;
    constexpr int kChain = std::min(ChainOf(kTraits), kTraits.sub_cols / 4);
    unpack = UnpackRow<Row>;
    add_half = AddCodeTile<kChain, kTraits.sub_cols, kTraits.has_min, 1>;
    add_whole = AddCodeTile<kChain, kTraits.sub_cols, kTraits.has_min, kPanelVectors>;
  });
  const Record record(weight);
  const size_t cols = weight.cols;
  const std::array<PlaneAhead, 3> planes = {
      {{record.elements, RowBytes(weight), cols},
       {record.block_scales, record.blocks_per_row * InfoOf(weight.format).block_scale_bytes, cols},
       {record.high_bits, HighRowBytes(weight), cols}}};
  const int first_row = offset + block.first_row;
  std::array<UnpackedRow, LinearBlock::kMaxRows> rows;
  for (int col = 0; col < weight.cols; col += kCodeDepth) {
    const int depth = std::min(kCodeDepth, weight.cols - col);
    const bool is_last = col + depth == weight.cols;
    for (int token = 0; token < block.tokens; token += kPanelWidth) {
      const float* panel =
          block.input + (block.first_token + token) * cols + col / 32 * kPanelRows * kPanelWidth;
      const auto add = block.tokens - token > kLanes ? add_whole : add_half;
      for (int row = 0; row < block.rows; row += kCodeTileRows) {
        if (token == 0) {
          for (int r = row; r < row + kCodeTileRows; ++r)
            unpack(record, first_row + std::min(r, block.rows - 1), col, depth, rows[r]);
          for (const PlaneAhead& plane : planes)
            plane.PrefetchTile(first_row + row + (is_last ? block.rows : 0),
                               is_last ? 0 : col + depth);
        }
        add(&rows[row], panel, depth, col == 0, sums + token * kSumsStride + row * kPanelWidth);
      }
    }
  }
}

void MultiplyCodePanels(const LinearOp& op, const LinearBlock& block) {
  MultiplyPanelsBy(SumCodePanels, op, block);
}

}  // namespace

constinit const ProductKernels kIntegerProducts = {.rounds_input = true,
                                                   .most_row_tokens = 6,
                                                   .panel_width = kPanelWidth,
                                                   .tile_rows = kCodeTileRows,
                                                   .arrange = RoundRow<8>,
                                                   .pack_panel = PackBytes,
                                                   .multiply_rows = MultiplyCodeRows<8>,
                                                   .multiply_panels = MultiplyCodePanels};

constinit const ProductKernels kInt16Products = {.rounds_input = true,
                                                 .most_row_tokens = kHasVnni ? 4 : 2,
                                                 .panel_width = kPanelWidth,
                                                 .arrange = RoundRow<16>,
                                                 .multiply_rows = MultiplyCodeRows<16>};

}  // namespace sluice::SLUICE_SIMD
