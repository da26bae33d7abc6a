// A linear layer on AMX's tiles, which for up to 16 tokens costs little more than unpacking the
// weights. A tile of a strip is the product's first operand, and the second has a column for each
// half of each token: two BF16 numbers keep 16 bits of an input.
#include "kernels/cpu/simd/bf16_strip.h"

namespace sluice::amx {
namespace {

constexpr int kTileBytes = kRows * kCacheLine;

// sums[row] += the row times each column of the panel's tiles.
void Multiply(const Strip& strip, const float* panel, Floats* sums) {
  Floats products[4][kRows];  // NOLINT(modernize-avoid-c-arrays)
  // The intrinsics take their tiles' numbers as text, and do not tell the compiler what they
  // read.
  asm volatile("" ::"r"(&strip), "r"(panel), "r"(products) : "memory");
#define SLUICE_MULTIPLY_TWO(block, step)                                                     \
  _tile_loadd(4, strip.tile((block) * kBlockTiles + (step)), kCacheLine);                    \
  _tile_loadd(6, panel + ((block) * kBlockTiles + (step)) * kTileBytes / 4, kCacheLine);     \
  _tile_dpbf16ps(block, 4, 6);                                                               \
  _tile_loadd(5, strip.tile((block) * kBlockTiles + (step) + 1), kCacheLine);                \
  _tile_loadd(7, panel + ((block) * kBlockTiles + (step) + 1) * kTileBytes / 4, kCacheLine); \
  _tile_dpbf16ps(block, 5, 7)
#define SLUICE_MULTIPLY_BLOCK(block)            \
  if ((block) * kFp8BlockSize < strip.cols()) { \
    _tile_zero(block);                          \
    SLUICE_MULTIPLY_TWO(block, 0);              \
    SLUICE_MULTIPLY_TWO(block, 2);              \
  }
  SLUICE_MULTIPLY_BLOCK(0)
  SLUICE_MULTIPLY_BLOCK(1)
  SLUICE_MULTIPLY_BLOCK(2)
  SLUICE_MULTIPLY_BLOCK(3)
  _tile_stored(0, products[0], kCacheLine);
  _tile_stored(1, products[1], kCacheLine);
  _tile_stored(2, products[2], kCacheLine);
  _tile_stored(3, products[3], kCacheLine);
  for (int i = 0; i < kRows; ++i) {
    for (int block = 0; block * kFp8BlockSize < strip.cols(); ++block)
      sums[i] = MultiplyAdd(products[block][i], Broadcast(strip.scale(block, i)), sums[i]);
  }
}

void SumPanels(const Weight& weight, const LinearBlock& block, int offset, float* sums) {
  Strip strip(weight);
  const int panels = (block.tokens + kTokens - 1) / kTokens;
  for (int row = 0; row < block.rows; row += kRows) {
    Floats totals[LinearBlock::kMaxTokens / kTokens][kRows];  // NOLINT(modernize-avoid-c-arrays)
    std::memset(totals, 0, panels * sizeof(totals[0]));
    for (int col = 0; col < weight.cols; col += kStripCols) {
      strip.Unpack(offset + block.first_row + row, col, std::min(kStripCols, weight.cols - col));
      for (int panel = 0; panel < panels; ++panel) {
        const size_t token = block.first_token + panel * kTokens;
        Multiply(strip, block.input + token * weight.cols + col * kTokens, totals[panel]);
      }
    }
    for (int token = 0; token < block.tokens; ++token) {
      for (int i = 0; i < kRows; ++i) {
        const Floats& halves = totals[token / kTokens][i];
        sums[token * kSumsStride + row + i] =
            halves[token % kTokens] + halves[kTokens + token % kTokens];
      }
    }
  }
}

void MultiplyPanels(const LinearOp& op, const LinearBlock& block) {
  // The first palette, with eight whole tiles.
  alignas(kCacheLine) static constexpr struct {
    uint8_t palette[16] = {1};                              // NOLINT(modernize-avoid-c-arrays)
    uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};  // NOLINT(modernize-avoid-c-arrays)
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};    // NOLINT(modernize-avoid-c-arrays)
  } kShapes;
  _tile_loadconfig(&kShapes);
  MultiplyStrips(SumPanels, op, block);
  _tile_release();
}

// A row of a tile has two columns of the input: each token's leading bits, and then their rests.
void PackPanel(const float* const* rows, int count, int begin, int end, float* panel) {
  for (int col = begin; col < end; col += kTileCols) {
    FloatBuffer<2 * kTokens * kLanes> split{};
    for (int i = 0; i < 2 * count; ++i) {
      const Floats x = Load(rows[i / 2] + col + i % 2 * kLanes);
      const Halves leading = Bf16::Encode(x);
      const Floats rest = x - reinterpret_cast<Floats>(ZeroExtend(leading) << 16);
      auto* halves = reinterpret_cast<uint16_t*>(split.data()) + i * kLanes;
      Store(halves, leading);
      Store(halves + kTokens * kTileCols, Bf16::Encode(rest));
    }
    TransposeMatrix(split.data(), kLanes, 2 * kTokens, kLanes, panel + col * kTokens, kLanes);
  }
}

}  // namespace

constinit const TileKernels kKernels = {
    .least_tokens = 7, .takes = Takes, .pack_panel = PackPanel, .multiply_panels = MultiplyPanels};

}  // namespace sluice::amx
