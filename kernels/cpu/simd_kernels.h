// The single-threaded inner loops, which simd/ compiles once for each instruction set. The ops in
// this folder divide their work into calls of these.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/ops/ops.h"

namespace sluice {

// The rows of a matrix that are read side by side.
constexpr int kDotRows = 4;

constexpr int kChannelsAtOnce = 128;

// Whether the kernels take the input of such a weight with its columns in an order of their own.
SLUICE_SIZE bool IsArranged(WeightFormat format) { return InfoOf(format).element_bits <= 4; }

// A rectangle of a LinearOp's output. A row is a row of the weight, and so a column of the output.
struct LinearBlock {
  static constexpr int kMaxRows = 48;
  static constexpr int kMaxTokens = 256;

  const float* input;  // All tokens, normed and arranged: row-major or in panels.
  int first_row;
  int rows;
  int first_token;
  int tokens;
};

// The queries of one span that share a KV head. Query i is head i % group of token i / group.
struct QueryBlock {
  static constexpr int kMaxQueries = 128;

  const SequenceSpan* span;
  int kv_head;
  int first_query;
  int queries;
};

// One token's queries that share a KV head, against the positions [begin, end).
struct KeyRange {
  const SequenceSpan* span;
  int row;
  int kv_head;
  int begin;
  int end;
  float* partial;  // [group][head_dim + kPartialExtras]
};

// A partial result of attention is the weighted sum of values, then the best score, relative to
// which the weights were taken, then the sum of the weights.
constexpr int kPartialExtras = 2;

// Scores, of which those from `floor` up weigh exp((score - best) * inverse_temperature).
struct Distribution {
  const float* scores;
  int size;
  float best;
  float inverse_temperature;
  float floor;
};

// One way to compute a LinearOp's products.
struct ProductKernels {
  bool rounds_input;
  int most_row_tokens;  // With more, multiply_panels is faster than multiply_rows.
  int panel_width;      // Tokens in a panel: no more than SimdKernels::panel_width.
  int tile_rows;        // multiply_panels is fastest with a multiple of this many rows.

  // Gives a row of input the form that the format's kernels take, in no more room. `to` may be
  // `from`.
  void (*arrange)(const float* from, int size, WeightFormat format, float* to);
  // Puts `cols` columns from `first_col`, a multiple of 256, of up to panel_width arranged rows
  // into their panel, with zeros for the other rows. A panel is no larger than so many rows.
  void (*pack_panel)(WeightFormat format, const float* from, size_t stride, int rows, int first_col,
                     int cols, float* panel);
  // For few tokens, with row-major input. Bound by reading the weights. The outputs are cut into
  // kDotRows equal parts, rounded up. The block lies in the first, and stands for the same rows of
  // each part. It has at most LinearBlock::kMaxTokens / kDotRows tokens.
  void (*multiply_rows)(const LinearOp& op, const LinearBlock& block);
  // For many tokens, with the input in panels. Bound by arithmetic. A block starts at a panel.
  void (*multiply_panels)(const LinearOp& op, const LinearBlock& block);
};

SLUICE_SIZE bool HasIntegerProducts(WeightFormat format) {
  return IsArranged(format) || IsGgufFormat(format);
}

struct SimdKernels {
  const ProductKernels& ProductsOf(const Weight& weight, int tokens) const {
    if (!HasIntegerProducts(weight.format)) return float_products;
    if (weight.int8_input && integer_products != nullptr) return *integer_products;
    const bool are_few = int16_products != nullptr && tokens <= int16_products->most_row_tokens;
    return are_few ? *int16_products : float_products;
  }

  int lanes;        // Floats in a vector.
  int panel_width;  // Tokens or queries in a panel.
  ProductKernels float_products;
  const ProductKernels* integer_products;  // Null if the set has none.
  const ProductKernels* int16_products;    // Likewise, or if inputs stay FP32. It has no panels.

  // `to` may be `from`.
  void (*normalize)(const float* from, int size, const RmsNorm& norm, float* to);
  // to += from * factor
  void (*add_scaled)(const float* from, int size, float factor, float* to);

  // Norms and rotates a token's heads in place, and writes its keys and values to the cache.
  void (*prepare_token)(const AttentionOp& op, int row);
  void (*attend_block)(const AttentionOp& op, const QueryBlock& block);
  void (*attend_range)(const AttentionOp& op, const KeyRange& range);
  // Writes the output of the consecutive ranges that together cover what one token sees.
  void (*merge_ranges)(const AttentionOp& op, const KeyRange* ranges, int count);

  // Takes one value head through all segments of a span. If there is a `spare`, of a block's size,
  // it takes the place of the blocks that they write.
  void (*advance_delta_head)(const DeltaNetOp& op, const SequenceSpan& span, int head,
                             float* spare);
  // Likewise, for a head, or for up to kChannelsAtOnce channels from `first`.
  void (*advance_mamba2_head)(const Mamba2Op& op, const SequenceSpan& span, int head, float* spare);
  void (*advance_kda_head)(const KdaOp& op, const SequenceSpan& span, int head, float* spare);
  void (*advance_mamba1_channels)(const Mamba1Op& op, const SequenceSpan& span, int first,
                                  float* spare);
  void (*convolve_channels)(const ConvOp& op, const SequenceSpan& span, int first, float* spare);
  void (*norm_groups)(const GroupNormOp& op, int row);

  // For a vision tower. The first three take one row.
  void (*norm_layer)(const LayerNormOp& op, int row);
  void (*apply_gelu)(const GeluOp& op, int row);
  void (*rotate_patch)(const PatchAttentionOp& op, int row);
  // Up to QueryBlock::kMaxQueries of one head, from `first`.
  void (*attend_patches)(const PatchAttentionOp& op, int head, int first);

  // The largest value, or NaN if one is not finite.
  float (*finite_max)(const float* values, int size);
  // The first index from `begin` whose value is at least `floor`, or `size`.
  int (*find_at_least)(const float* values, int begin, int size, float floor);
  double (*total_weight)(const Distribution& distribution);
  // The first token from `begin` whose log-weight plus noise may reach `bar`, or the size.
  int (*find_contender)(const Distribution& distribution, const SampleRow& row, int begin,
                        float bar);

  // Reads a multiple of 4,096 bytes as fast as it can, and returns a value that depends on all.
  float (*read_memory)(const std::byte* data, size_t bytes, int streams, bool prefetch);
};

// Products of BF16 numbers, by AMX or by AVX-512.
struct TileKernels {
  static constexpr int kTokens = 8;  // Of a panel, which takes as many bytes as its FP32 rows.
  static constexpr int kRows = 16;
  static constexpr int kMaxTokens = 64;  // Of a block.

  // With fewer, a strip costs more than it saves. Plain weights, which are bound by memory for
  // longer, need twice as many.
  int least_tokens;
  bool (*takes)(const Weight& weight);
  // Writes columns [begin, end), in multiples of 32, of up to kTokens rows to their panel.
  void (*pack_panel)(const float* const* rows, int count, int begin, int end, float* panel);
  // As SimdKernels::multiply_panels. A block has a multiple of kRows.
  void (*multiply_panels)(const LinearOp& op, const LinearBlock& block);
};

namespace amx {
extern const TileKernels kKernels;
}
namespace avx512_bf16 {
extern const TileKernels kKernels;
}
namespace amx_int8 {
// In place of avx512_vnni's multiply_panels.
void MultiplyPanels(const LinearOp& op, const LinearBlock& block);
}  // namespace amx_int8
namespace portable {
extern const SimdKernels kKernels;
}
namespace avx2 {
extern const SimdKernels kKernels;
extern const ProductKernels kIntegerProducts;
extern const ProductKernels kInt16Products;
}  // namespace avx2
namespace avx512 {
extern const SimdKernels kKernels;
}
namespace avx512_vnni {
extern const ProductKernels kIntegerProducts;
extern const ProductKernels kInt16Products;
}  // namespace avx512_vnni

}  // namespace sluice
