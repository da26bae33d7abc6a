#include <algorithm>
#include <span>

#include "kernels/reference/reference.h"
#include "kernels/reference/rows.h"

namespace sluice::reference {
namespace {

enum Half : uint8_t { kKeys, kValues };

size_t CacheIndex(const AttentionOp& op, const SequenceSpan& span, int kv_head, Half half,
                  int position) {
  const size_t block = op.batch.blocks[span.first_page + position / kPageTokens];
  const size_t page = (block * op.num_kv_heads + kv_head) * 2 + half;
  return (page * kPageTokens + position % kPageTokens) * op.head_dim;
}

Row ReadCells(const AttentionOp& op, size_t first) {
  if (op.cache_type == KvType::kBF16) return Read(op.cache, FloatType::kBF16, first, op.head_dim);
  const uint8_t* cells = static_cast<const uint8_t*>(op.cache) + first;
  Row head(op.head_dim);
  std::transform(cells, cells + op.head_dim, head.begin(), E4M3ToFloat);
  return head;
}

void WriteCells(const AttentionOp& op, size_t first, const Row& head) {
  if (op.cache_type == KvType::kBF16) {
    Write(op.cache, FloatType::kBF16, first, head);
  } else {
    std::ranges::transform(head, static_cast<uint8_t*>(op.cache) + first,
                           [](double x) { return FloatToE4M3(static_cast<float>(x)); });
  }
}

// Every key, or every value, up to the span's end.
std::vector<Row> ReadCache(const AttentionOp& op, const SequenceSpan& span, int kv_head,
                           Half half) {
  std::vector<Row> rows(span.position + span.length);
  for (int p = 0; p < std::ssize(rows); ++p) {
    rows[p] = ReadCells(op, CacheIndex(op, span, kv_head, half, p));
  }
  return rows;
}

// A gate counts as a head.
Row ReadHead(const AttentionOp& op, size_t row, int head) {
  return Read(op.qkv.data, op.qkv.type, row * op.qkv.cols + head * op.head_dim, op.head_dim);
}

Row Rotate(Row head, const AttentionOp& op, const SequenceSpan& span, int token) {
  const Rope& rope = op.rope;
  const RopePosition place = op.batch.RopePositionOf(span, span.first_row + token);
  for (int i = 0; i < rope.dim / 2; ++i) {
    const double angle = static_cast<float>(op.batch.mrope.Along(place, i)) * rope.frequencies[i];
    const double x = head[i];
    const double y = head[i + rope.dim / 2];
    head[i] = (x * std::cos(angle) - y * std::sin(angle)) * rope.scale;
    head[i + rope.dim / 2] = (y * std::cos(angle) + x * std::sin(angle)) * rope.scale;
  }
  return head;
}

Row AttendTo(const AttentionOp& op, const Row& query, int head, int position,
             const std::vector<Row>& keys, const std::vector<Row>& values) {
  const int first = std::max(std::min(op.first_position, position),
                             op.window == 0 ? 0 : position + 1 - op.window);
  Row weights;
  for (int p = first; p <= position; ++p) weights.push_back(Dot(query, keys[p]) * op.scale);
  if (op.sinks != nullptr) weights.push_back(op.sinks[head]);
  const double best = std::ranges::max(weights);
  for (double& weight : weights) weight = std::exp(weight - best);
  const double total = std::reduce(weights.begin(), weights.end());
  Row output(op.head_dim);
  for (int p = first; p <= position; ++p) {
    const double share = weights[p - first] / total;
    for (int d = 0; d < op.head_dim; ++d) output[d] += share * values[p][d];
  }
  return output;
}

}  // namespace

void WriteCache(const AttentionOp& op) {
  const std::vector<float> ones(op.head_dim, 1);
  const RmsNorm value_norm{op.norms_values ? ones.data() : nullptr, op.key_norm.epsilon};
  const int first_key = op.gated ? 2 * op.num_heads : op.num_heads;
  for (const SequenceSpan& span : std::span(op.batch.spans, op.batch.num_spans)) {
    for (int i = 0; i < span.length; ++i) {
      const int position = span.position + i;
      for (int h = 0; h < op.num_kv_heads; ++h) {
        const Row key = Normalize(ReadHead(op, span.first_row + i, first_key + h), op.key_norm);
        WriteCells(op, CacheIndex(op, span, h, kKeys, position), Rotate(key, op, span, i));
        const Row value = ReadHead(op, span.first_row + i, first_key + op.num_kv_heads + h);
        WriteCells(op, CacheIndex(op, span, h, kValues, position), Normalize(value, value_norm));
      }
    }
  }
}

void Attend(const AttentionOp& op) {
  const int group = op.num_heads / op.num_kv_heads;
  for (const SequenceSpan& span : std::span(op.batch.spans, op.batch.num_spans)) {
    for (int kv_head = 0; kv_head < op.num_kv_heads; ++kv_head) {
      const std::vector<Row> keys = ReadCache(op, span, kv_head, kKeys);
      const std::vector<Row> values = ReadCache(op, span, kv_head, kValues);
      for (int i = 0; i < span.length; ++i) {
        const size_t row = span.first_row + i;
        const int position = span.position + i;
        for (int h = kv_head * group; h < (kv_head + 1) * group; ++h) {
          const Row query = Normalize(ReadHead(op, row, op.gated ? 2 * h : h), op.query_norm);
          Row output = AttendTo(op, Rotate(query, op, span, i), h, position, keys, values);
          if (op.gated) {
            const Row gate = ReadHead(op, row, 2 * h + 1);
            for (int d = 0; d < op.head_dim; ++d) output[d] *= Sigmoid(gate[d]);
          }
          Write(op.output.data, op.output.type, row * op.output.cols + h * op.head_dim, output);
        }
      }
    }
  }
}

}  // namespace sluice::reference
