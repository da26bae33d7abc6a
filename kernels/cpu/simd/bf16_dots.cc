// A linear layer by AVX-512's dot products of BF16 pairs, for AMD's CPUs. Inputs are
// rounded to BF16, as a GPU's are. Columns lie along the lanes, and four rows meet up to four
// tokens in registers.
#include "kernels/cpu/simd/bf16_strip.h"

namespace sluice::avx512_bf16 {
namespace {

constexpr int kAtOnce = 4;

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's code would be shared.
using RowSums = Floats[kRows];

// A panel has this many vectors for each kTileCols columns. The first are its tokens' inputs.
constexpr int kPanelStride = kTileCols * kTokens / kLanes;

// Adds the strip's rows from `first` times kCount tokens to their sums.
template <int kCount>
void AddProducts(const Strip& strip, int first, const float* inputs, RowSums* sums) {
  const int tiles = strip.cols() / kTileCols;
  const int run = strip.has_block_scales() ? kBlockTiles : tiles;
  for (int start = 0; start < tiles; start += run) {
    Floats products[kCount][kAtOnce] = {};
    for (int tile = start; tile < start + run; ++tile) {
#pragma GCC unroll 4
      for (int token = 0; token < kCount; ++token) {
        const auto x = Load<__m512bh>(inputs + (tile * kPanelStride + token) * kLanes);
#pragma GCC unroll 4
        for (int i = 0; i < kAtOnce; ++i) {
          products[token][i] = _mm512_dpbf16_ps(
              products[token][i], reinterpret_cast<__m512bh>(strip.tile(tile)[first + i]), x);
        }
      }
    }
#pragma GCC unroll 16
    for (int at = 0; at < kCount * kAtOnce; ++at) {
      const int row = first + at % kAtOnce;
      Floats& sum = sums[at / kAtOnce][row];
      sum = MultiplyAdd(products[at / kAtOnce][at % kAtOnce],
                        Broadcast(strip.scale(start / kBlockTiles, row)), sum);
    }
  }
}

void SumPanels(const Weight& weight, const LinearBlock& block, int offset, float* sums) {
  Strip strip(weight);
  for (int row = 0; row < block.rows; row += kRows) {
    RowSums totals[TileKernels::kMaxTokens];
    std::memset(totals, 0, block.tokens * sizeof(RowSums));
    for (int col = 0; col < weight.cols; col += kStripCols) {
      strip.Unpack(offset + block.first_row + row, col, std::min(kStripCols, weight.cols - col));
      for (int token = 0; token < block.tokens; token += kAtOnce) {
        const size_t panel = block.first_token + token / kTokens * kTokens;
        const float* inputs =
            block.input + panel * weight.cols + col * kTokens + token % kTokens * kLanes;
        WithConstant<kAtOnce>(block.tokens - token, [&](auto count) {
          for (int first = 0; first < kRows; first += kAtOnce)
            AddProducts<count>(strip, first, inputs, totals + token);
        });
      }
    }
    for (int token = 0; token < block.tokens; ++token) {
      for (int i = 0; i < kRows; ++i) sums[token * kSumsStride + row + i] = Sum(totals[token][i]);
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

void MultiplyPanels(const LinearOp& op, const LinearBlock& block) {
  MultiplyStrips(SumPanels, op, block);
}

void PackPanel(const float* const* rows, int count, int begin, int end, float* panel) {
  for (int col = begin; col < end; col += kTileCols) {
    for (int token = 0; token < count; ++token) {
      const float* x = rows[token] + col;
      Store(panel + col * kTokens + token * kLanes,
            reinterpret_cast<Floats>(_mm512_cvtne2ps_pbh(Load(x + kLanes), Load(x))));
    }
  }
}

}  // namespace

constinit const TileKernels kKernels = {
    .least_tokens = 8, .takes = Takes, .pack_panel = PackPanel, .multiply_panels = MultiplyPanels};

}  // namespace sluice::avx512_bf16
