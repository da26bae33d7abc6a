// A vision tower's inner loops. Its attention is the prefill's, with keys that need no cache.
#pragma once

#include "kernels/cpu/simd/prefill_attention.h"

namespace sluice::SLUICE_SIMD {

inline void NormLayer(const LayerNormOp& op, int row) {
  const int size = op.input.cols;
  const float* from = TokenRow(op.input, row);
  float* to = TokenRow(op.output, row);
  Floats sums{};
  ForEachVector(size, [&](int i, int count) { sums += Load(from + i, count); });
  const float mean = Sum(sums) / static_cast<float>(size);
  ForEachVector(size,
                [&](int i, int count) { Store(to + i, Load(from + i, count) - mean, count); });
  Normalize(to, size, {op.scale, op.epsilon}, to);
  AddScaled(op.bias, size, 1, to);
}

inline void ApplyGelu(const GeluOp& op, int row) {
  float* values = TokenRow(op.values, row);
  AddScaled(op.bias, op.values.cols, 1, values);
  if (op.exact) {
    for (int i = 0; i < op.values.cols; ++i)
      values[i] *= 0.5F * __builtin_erfcf(-0.70710678F * values[i]);
    return;
  }
  ForEachVector(op.values.cols, [&](int i, int count) {
    Store(values + i, Activate({Activation::Kind::kGeglu}, Load(values + i, count), Broadcast(1)),
          count);
  });
}

inline void RotatePatch(const PatchAttentionOp& op, int row) {
  const int half = op.head_dim / 2;
  const PatchGrid::Place place = op.grid.PlaceOf(row);
  FloatBuffer<PatchAttentionOp::kMaxHeadDim / 2> cosines;
  FloatBuffer<PatchAttentionOp::kMaxHeadDim / 2> sines;
  for (int i = 0; i < half; ++i) {
    const float angle = op.Angle(place, i);
    cosines.data()[i] = __builtin_cosf(angle);
    sines.data()[i] = __builtin_sinf(angle);
  }
  for (int head = 0; head < 2 * op.num_heads; ++head)
    Rotate(TokenRow(op.qkv, row) + head * op.head_dim, half, cosines.data(), sines.data());
}

// As LoadChunk.
inline void LoadPatches(const PatchAttentionOp& op, int head, int begin, KeyChunk& chunk) {
  const size_t head_bytes = op.head_dim * sizeof(float);
  chunk.begin = begin;
  chunk.size = std::min(kChunkKeys, op.qkv.rows - begin);
  for (int i = 0; i < chunk.size; ++i) {
    const float* key = TokenRow(op.qkv, begin + i) + (op.num_heads + head) * op.head_dim;
    float* value = chunk.values.data() + i * kChunkStride;
    std::memcpy(chunk.keys.data() + i * kChunkStride, key, head_bytes);
    std::memcpy(value, key + op.num_heads * op.head_dim, head_bytes);
    std::memset(value + op.head_dim, 0, kTileRows * sizeof(float));
  }
  for (int i = chunk.size; i % kTileRows != 0; ++i)
    std::memset(chunk.keys.data() + i * kChunkStride, 0, head_bytes);
}

inline void AttendPatches(const PatchAttentionOp& op, int head, int first) {
  const int patches = op.qkv.rows;
  const AttentionOp heads{.qkv = op.qkv,
                          .num_heads = op.num_heads,
                          .num_kv_heads = op.num_heads,
                          .head_dim = op.head_dim,
                          .scale = op.scale,
                          .output = op.output};
  // Queries that come after the last key see them all.
  const SequenceSpan span{0, patches, /*position=*/patches, 0, 0};
  const QueryBlock block{&span, head, first, std::min(+QueryBlock::kMaxQueries, patches - first)};
  std::array<QueryPanel, QueryBlock::kMaxQueries / kPanelWidth> panels;
  const int count = (block.queries + kPanelWidth - 1) / kPanelWidth;
  for (int p = 0; p < count; ++p) panels[p].Start(heads, block, first + p * kPanelWidth);
  KeyChunk chunk;
  for (int begin = 0; begin < patches; begin += kChunkKeys) {
    LoadPatches(op, head, begin, chunk);
    for (int p = 0; p < count; ++p) panels[p].Attend(chunk);
  }
  for (int p = 0; p < count; ++p) panels[p].Finish(heads);
}

}  // namespace sluice::SLUICE_SIMD
