// The gated delta rule for one value head. A decode is bound by reading and writing the state. A
// prompt goes a chunk of tokens at a time: the rows of the state do not depend on each other, so a
// few of them stay in L1 while the whole chunk passes over them.
#pragma once

#include "kernels/cpu/simd/linear.h"

namespace sluice::SLUICE_SIMD {

class DeltaHead {
 public:
  DeltaHead(const DeltaNetOp& op, int head) : op_(op), head_(head) {
    const int key_head = op.key_head_of(head);
    parts_[0] = {key_head * op.key_dim, 0, op.key_dim};
    parts_[1] = {(op.num_key_heads + key_head) * op.key_dim, op.key_dim, op.key_dim};
    parts_[2] = {2 * op.num_key_heads * op.key_dim + head * op.value_dim, 2 * op.key_dim,
                 op.value_dim};
    for (const Part& part : parts_) {
      TransposeMatrix(op.taps + part.channel * kTaps, kTaps, part.size, kTaps,
                      taps_.data() + part.offset, kMaxWidth);
    }
  }

  void Advance(const Segment& segment, float* spare) {
    const size_t floats = op_.head_state_floats();
    const auto state_in = [&](size_t block) {
      return op_.states + (block * op_.num_value_heads + head_) * floats;
    };
    float* state = spare != nullptr ? spare : state_in(segment.to_state);
    if (segment.from_state == kZeroState) {
      std::memset(state, 0, floats * sizeof(float));
    } else if (state != state_in(segment.from_state)) {
      std::memcpy(state, state_in(segment.from_state), floats * sizeof(float));
    }
    for (int done = 0; done < segment.length; done += kChunk) {
      const int first = segment.first_row + done;
      const int size = segment.length - done < kChunk ? segment.length - done : kChunk;
      for (int t = 0; t < size; ++t) {
        Prepare(first + t, state + op_.value_dim * op_.key_dim, tokens_[t]);
      }
      for (int row = 0; row < op_.value_dim; row += kRows) {
        for (int t = 0; t < size; ++t) Update(state, row, t == 0, tokens_[t]);
      }
      for (int t = 0; t < size; ++t) Finish(first + t, tokens_[t]);
    }
  }

 private:
  static constexpr int kTaps = kConvTaps;
  static constexpr int kMaxDim = 128;
  static constexpr int kMaxWidth = 3 * kMaxDim;
  static constexpr int kChunk = 12;
  // Two dot tiles, so that one's sums across lanes overlap with the other's work.
  static constexpr int kRows = 2 * kDotRows;

  // One of q, k and v.
  struct Part {
    int channel;  // Among all of the op's.
    int offset;   // Among this head's.
    int size;
  };

  struct Token {
    FloatBuffer<kMaxWidth> qkv;  // Update puts S q in the place of v.
    float decay;
    float strength;
    float q_dot_k;
  };

  static float Dot(const float* a, const float* b, int size) {
    Floats sums{};
    ForEachVector(size, [&](int i, int count) {
      sums = MultiplyAdd(Load(a + i, count), Load(b + i, count), sums);
    });
    return Sum(sums);
  }

  void ScaleToLength(float* vector, float length) const {
    const float factor = length / __builtin_sqrtf(Dot(vector, vector, op_.key_dim) + 1e-6F);
    ForEachVector(op_.key_dim, [&](int i, int count) {
      Store(vector + i, Load(vector + i, count) * factor, count);
    });
  }

  // Also moves the input into the history.
  void Convolve(const float* input, float* history, float* qkv) {
    const int width = 2 * op_.key_dim + op_.value_dim;
    for (const Part& part : parts_) {
      ForEachVector(part.size, [&](int i, int count) {
        const int at = part.offset + i;
        Floats sum = Load(history + at, count) * Load(taps_.data() + at, count);
        for (int j = 1; j < kTaps; ++j) {
          const Floats x =
              Load(j == kTaps - 1 ? input + part.channel + i : history + j * width + at, count);
          sum = MultiplyAdd(x, Load(taps_.data() + j * kMaxWidth + at, count), sum);
          Store(history + (j - 1) * width + at, x, count);
        }
        Store(qkv + at, Silu(sum), count);
      });
    }
  }

  void Prepare(int row, float* history, Token& token) {
    float* q = token.qkv.data();
    float* k = q + op_.key_dim;
    Convolve(TokenRow(op_.qkvz, row), history, q);
    ScaleToLength(q, 1 / __builtin_sqrtf(static_cast<float>(op_.key_dim)));
    ScaleToLength(k, 1);
    token.q_dot_k = Dot(q, k, op_.key_dim);
    const float* ba = TokenRow(op_.ba, row);
    const float a = ba[op_.num_value_heads + head_] + op_.dt_bias[head_];
    const float softplus = a > 20 ? a : __builtin_log1pf(__builtin_expf(a));
    token.decay = Exp(Broadcast(-__builtin_expf(op_.a_log[head_]) * softplus))[0];
    token.strength = Sigmoid(Broadcast(ba[head_]))[0];
  }

  // Takes kRows rows of the state past one token. The new S q follows from the old S q and S k, so
  // one pass finds both products and a second writes the state.
  void Update(float* state, int first_row, bool prefetch, Token& token) const {
    const int key_dim = op_.key_dim;
    const float* q = token.qkv.data();
    const float* k = q + key_dim;
    float* v = token.qkv.data() + 2 * key_dim + first_row;
    float* rows = state + first_row * key_dim;
    FloatBuffer<2 * kRows> products;  // S q, then S k.
    for (int r = 0; r < kRows; r += kDotRows) {
      DotTile<F32, 2> tile(rows + r * key_dim, 1, kDotRows - 1, key_dim, q, key_dim);
      ForEachVector(key_dim, [&](int i, int count) {
        if (prefetch) tile.PrefetchAfter(i, kRows * key_dim * sizeof(float));
        tile.Add(i, count);
      });
      tile.Write(products.data() + r, kRows, 1);
    }
    const Floats decay = Broadcast(token.decay);
    std::array<Floats, kRows> changes;
    for (int r = 0; r < kRows; ++r) {
      const float change = token.strength * (v[r] - token.decay * products.data()[kRows + r]);
      v[r] = token.decay * products.data()[r] + change * token.q_dot_k;
      changes[r] = Broadcast(change);
    }
    ForEachVector(key_dim, [&](int i, int count) {
      const Floats key = Load(k + i, count);
      for (int r = 0; r < kRows; ++r) {
        float* at = rows + r * key_dim + i;
        Store(at, MultiplyAdd(changes[r], key, Load(at, count) * decay), count);
      }
    });
  }

  void Finish(int row, Token& token) const {
    float* read = token.qkv.data() + 2 * op_.key_dim;
    if (op_.norm.scale != nullptr) Normalize(read, op_.value_dim, op_.norm, read);
    const float* z = TokenRow(op_.qkvz, row) + op_.channels() + head_ * op_.value_dim;
    float* output = TokenRow(op_.output, row) + head_ * op_.value_dim;
    ForEachVector(op_.value_dim, [&](int i, int count) {
      Store(output + i, Load(read + i, count) * Silu(Load(z + i, count)), count);
    });
  }

  const DeltaNetOp& op_;
  int head_;
  std::array<Part, 3> parts_;
  FloatBuffer<kTaps * kMaxWidth> taps_;  // [kTaps][kMaxWidth]
  std::array<Token, kChunk> tokens_;
};

inline void AdvanceDeltaHead(const DeltaNetOp& op, const SequenceSpan& span, int head,
                             float* spare) {
  DeltaHead delta_head(op, head);
  const Segment* segment = op.batch.segments + span.first_segment;
  for (int done = 0; done < span.length; done += segment++->length)
    delta_head.Advance(*segment, spare);
}

}  // namespace sluice::SLUICE_SIMD
