// Kimi's delta attention, a token at a time. A head's state stays in the core's cache, and each of
// its rows is read twice.
#pragma once

#include "kernels/cpu/simd/linear.h"

namespace sluice::SLUICE_SIMD {

// Takes the state of one head from `from`, which may be `to` or null, past one token.
inline void TakeKdaToken(const KdaOp& op, int row, int head, const float* from, float* to) {
  const int dim = op.head_dim;
  const int first = head * dim;
  const int width = op.num_heads * dim;
  const float* q = TokenRow(op.qkv, row) + first;
  const float* k = q + width;
  const float* v = k + width;
  const float q_scale =
      1 / __builtin_sqrtf((SumOfSquares(q, dim) + KdaOp::kL2Epsilon) * static_cast<float>(dim));
  const float k_scale = 1 / __builtin_sqrtf(SumOfSquares(k, dim) + KdaOp::kL2Epsilon);
  const float beta = Sigmoid(Broadcast(TokenRow(op.betas, row)[head]))[0];
  const float rate = __builtin_expf(op.a_log[head]);
  FloatBuffer<KdaOp::kMaxHeadDim> decays;
  ForEachVector(dim, [&](int i, int count) {
    const Floats forget =
        Load(TokenRow(op.forget, row) + first + i, count) + Load(op.dt_bias + first + i, count);
    Store(decays.data() + i, Exp(op.lower_bound * Sigmoid(rate * forget)));
  });

  float* output = TokenRow(op.output, row) + first;
  for (int j = 0; j < dim; ++j) {
    const auto decayed = [&](int i, int count) {
      return from != nullptr ? Load(from + j * dim + i, count) * Load(decays.data() + i) : Floats{};
    };
    Floats recalled{};
    ForEachVector(dim, [&](int i, int count) {
      recalled = MultiplyAdd(decayed(i, count), Load(k + i, count), recalled);
    });
    const Floats update = Broadcast(beta * (v[j] - Sum(recalled) * k_scale) * k_scale);
    Floats read{};
    ForEachVector(dim, [&](int i, int count) {
      const Floats cells = MultiplyAdd(update, Load(k + i, count), decayed(i, count));
      Store(to + j * dim + i, cells, count);
      read = MultiplyAdd(cells, Load(q + i, count), read);
    });
    output[j] = Sum(read) * q_scale;
  }
  Normalize(output, dim, op.norm, output);
  ForEachVector(dim, [&](int i, int count) {
    const Floats gates = Sigmoid(Load(TokenRow(op.gates, row) + first + i, count));
    Store(output + i, Load(output + i, count) * gates, count);
  });
}

[[gnu::flatten]] inline void AdvanceKdaHead(const KdaOp& op, const SequenceSpan& span, int head,
                                            float* spare) {
  const Segment* segment = op.batch.segments + span.first_segment;
  const float* from =
      segment->from_state == kZeroState ? nullptr : op.state(segment->from_state, head);
  for (int row = span.first_row; row < span.first_row + span.length; ++segment) {
    float* to = spare != nullptr ? spare : op.state(segment->to_state, head);
    for (const int end = row + segment->length; row < end; ++row, from = to)
      TakeKdaToken(op, row, head, from, to);
  }
}

}  // namespace sluice::SLUICE_SIMD
