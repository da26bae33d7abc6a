// Where attention finds its heads, and how a token gets into the cache.
#pragma once

#include "kernels/cpu/simd/linear.h"

namespace sluice::SLUICE_SIMD {

inline int QueryStride(const AttentionOp& op) { return op.gated ? 2 * op.head_dim : op.head_dim; }

inline float* QueryOf(const AttentionOp& op, int row, int head) {
  return TokenRow(op.qkv, row) + head * QueryStride(op);
}

inline float* OutputOf(const AttentionOp& op, int row, int head) {
  return TokenRow(op.output, row) + head * op.head_dim;
}

// Multiplies a head's output by its gate, if it has one.
inline void ApplyGate(const AttentionOp& op, int row, int head) {
  if (!op.gated) return;
  const float* gate = QueryOf(op, row, head) + op.head_dim;
  float* output = OutputOf(op, row, head);
  ForEachVector(op.head_dim, [&](int d, int count) {
    Store(output + d, Load(output + d, count) * Sigmoid(Load(gate + d, count)), count);
  });
}

// Calls `body` with the traits of `type`.
template <class Body>
inline void WithFormat(KvType type, const Body& body) {
  return type == KvType::kBF16 ? body(Bf16{}) : body(E4M3{});
}

// One KV head of one sequence. Rows are consecutive within a page.
template <class Format>
class CachedHead {
 public:
  using Element = Format::Element;

  CachedHead(const AttentionOp& op, const SequenceSpan& span, int kv_head)
      : blocks_(op.batch.blocks + span.first_page),
        head_dim_(op.head_dim),
        block_size_(op.num_kv_heads * 2 * kPageTokens * head_dim_),
        first_(static_cast<Element*>(op.cache) + kv_head * 2 * kPageTokens * head_dim_) {}

  Element* Key(int position) const {
    return first_ + blocks_[position / kPageTokens] * block_size_ +
           position % kPageTokens * head_dim_;
  }
  Element* Value(int position) const { return Key(position) + kPageTokens * head_dim_; }

 private:
  const int32_t* blocks_;
  size_t head_dim_;
  size_t block_size_;
  Element* first_;
};

template <class Format>
void EncodeRow(const float* from, int size, typename Format::Element* to) {
  ForEachVector(
      size, [&](int i, int count) { Store(to + i, Format::Encode(Load(from + i, count)), count); });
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
  const RopePosition place = op.batch.RopePositionOf(span, row);
  for (int i = 0; i < half; ++i) {
    const float angle = static_cast<float>(op.batch.mrope.Along(place, i)) * op.rope.frequencies[i];
    cosines.data()[i] = __builtin_cosf(angle) * op.rope.scale;
    sines.data()[i] = __builtin_sinf(angle) * op.rope.scale;
  }
  float* keys = QueryOf(op, row, op.num_heads);
  for (int h = 0; h < op.num_heads + op.num_kv_heads; ++h) {
    float* head = h < op.num_heads ? QueryOf(op, row, h) : keys + (h - op.num_heads) * op.head_dim;
    const RmsNorm& norm = h < op.num_heads ? op.query_norm : op.key_norm;
    if (norm.scale != nullptr) Normalize(head, op.head_dim, norm, head);
    Rotate(head, half, cosines.data(), sines.data());
  }
  for (int h = 0; op.norms_values && h < op.num_kv_heads; ++h) {
    float* value = keys + (op.num_kv_heads + h) * op.head_dim;
    const float mean_square = SumOfSquares(value, op.head_dim) / static_cast<float>(op.head_dim);
    const float factor = 1 / __builtin_sqrtf(mean_square + op.key_norm.epsilon);
    ForEachVector(op.head_dim, [&](int d, int count) {
      Store(value + d, Load(value + d, count) * factor, count);
    });
  }
  WithFormat(op.cache_type, [&]<class Format>(Format) {
    for (int h = 0; h < op.num_kv_heads; ++h) {
      const CachedHead<Format> cache(op, span, h);
      const float* key = keys + h * op.head_dim;
      EncodeRow<Format>(key, op.head_dim, cache.Key(position));
      EncodeRow<Format>(key + op.num_kv_heads * op.head_dim, op.head_dim, cache.Value(position));
    }
  });
}

// The best score before any is seen. It is finite, so that subtracting it never makes a NaN.
constexpr float kNoScore = std::numeric_limits<float>::lowest();

}  // namespace sluice::SLUICE_SIMD
