// Where attention finds its heads, and how a token gets into the cache.
#pragma once

#include "kernels/cpu/simd/linear.h"

namespace sluice::SLUICE_SIMD {

constexpr int kMaxHeadDim = 256;

// Head `head` of a row of op.qkv or op.output.
inline float* HeadOf(const Activations& activations, int row, int head, int head_dim) {
  return static_cast<float*>(activations.data) + static_cast<size_t>(row) * activations.cols +
         head * head_dim;
}

// One KV head of one sequence. Rows are consecutive within a page.
class CachedHead {
 public:
  CachedHead(const AttentionOp& op, const SequenceSpan& span, int kv_head)
      : blocks_(op.batch.blocks + span.first_page),
        head_dim_(op.head_dim),
        block_size_(op.num_kv_heads * 2 * kPageTokens * head_dim_),
        first_(static_cast<uint16_t*>(op.cache) + kv_head * 2 * kPageTokens * head_dim_) {}

  uint16_t* Key(int position) const {
    return first_ + blocks_[position / kPageTokens] * block_size_ +
           position % kPageTokens * head_dim_;
  }
  uint16_t* Value(int position) const { return Key(position) + kPageTokens * head_dim_; }

 private:
  const int32_t* blocks_;
  size_t head_dim_;
  size_t block_size_;
  uint16_t* first_;
};

inline void EncodeRow(const float* from, int size, uint16_t* to) {
  ForEachVector(
      size, [&](int i, int count) { Store(to + i, Bf16::Encode(Load(from + i, count)), count); });
}

inline void Rotate(float* head, int half, const float* cosines, const float* sines) {
  ForEachVector(half, [&](int i, int count) {
    const Floats x = Load(head + i, count);
    const Floats y = Load(head + half + i, count);
    const Floats cosine = Load(cosines + i, count);
    const Floats sine = Load(sines + i, count);
    Store(head + i, x * cosine - y * sine, count);
    Store(head + half + i, y * cosine + x * sine, count);
  });
}

inline void PrepareToken(const AttentionOp& op, int row) {
  const SequenceSpan& span = op.batch.spans[op.batch.span_of_row[row]];
  const int position = span.position + row - span.first_row;
  const int half = op.rope.dim / 2;
  FloatBuffer<kMaxHeadDim / 2> cosines;
  FloatBuffer<kMaxHeadDim / 2> sines;
  for (int i = 0; i < half; ++i) {
    const float angle = static_cast<float>(position) * op.rope.frequencies[i];
    cosines.data()[i] = __builtin_cosf(angle) * op.rope.scale;
    sines.data()[i] = __builtin_sinf(angle) * op.rope.scale;
  }
  for (int h = 0; h < op.num_heads + op.num_kv_heads; ++h) {
    float* head = HeadOf(op.qkv, row, h, op.head_dim);
    const RmsNorm& norm = h < op.num_heads ? op.query_norm : op.key_norm;
    if (norm.scale != nullptr) Normalize(head, op.head_dim, norm, head);
    Rotate(head, half, cosines.data(), sines.data());
  }
  for (int h = 0; h < op.num_kv_heads; ++h) {
    const CachedHead cache(op, span, h);
    const float* key = HeadOf(op.qkv, row, op.num_heads + h, op.head_dim);
    EncodeRow(key, op.head_dim, cache.Key(position));
    EncodeRow(key + op.num_kv_heads * op.head_dim, op.head_dim, cache.Value(position));
  }
}

// The best score before any is seen. It is finite, so that subtracting it never makes a NaN.
constexpr float kNoScore = std::numeric_limits<float>::lowest();

}  // namespace sluice::SLUICE_SIMD
